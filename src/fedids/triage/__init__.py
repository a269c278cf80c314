"""What a site file keeps beside its habits: incidents, verdicts, changes, notes on devices and its sensors' health."""
