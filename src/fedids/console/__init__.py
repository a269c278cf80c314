"""The console: triage of one site or several in a browser. It holds no logic of detection or storage."""
