"""Recorded attacks and normal traffic, judged with no site file by a model that learned 14 other devices."""

from cache import trained
from measure import DATA, show

import fedids

# The file, and the host that an incident must name: the attacker, or a flood's victim.
RECORDINGS = {
    "nmap SYN scan": ("pcap-attack/nmap-tcp_syn_scan.pcap", "192.168.1.10"),
    "nmap UDP scan": ("pcap-attack/nmap-udp_scan.pcap", "192.168.1.10"),
    "nmap Xmas scan": ("pcap-attack/nmap-xmas_tree_scan.pcap", "192.168.1.10"),
    "SNMP reflection": ("pcap-attack/stopddos-amp.UDP.snmp.src161.pcapng", "10.10.10.10"),
    "SYN flood": ("pcap-attack/stopddos-pkt.TCP.synflood.spoofed.pcap", "10.10.10.10"),
    "ICMP sweep": ("pcap-attack/icmp-sweep.pcap", "192.168.1.109"),
    "SSH guessing": ("pcap-attack/ssh-bruteforce.pcap", "147.32.80.40"),
    "Mirai": ("iot23/34-1*", "192.168.1.195"),
    "Hakai": ("iot23/8-1*", "192.168.100.113"),
    "Torii": ("iot23/20-1*", "192.168.100.103"),
    "Hue, benign": ("iot23/4-1*", None),
    "Echo, benign": ("iot23/5-1*", None),
}


def devices_model():
    """Trained without labels, with one site for each IoT Sentinel device."""
    return trained("devices", lambda: sorted((DATA / "iot-sentinel").iterdir())) / "model.onnx"


def row(name):
    """Of an infected device's log, only the flows that are labelled as attacks count."""
    pattern, host = RECORDINGS[name]
    [path] = DATA.glob(pattern)
    flows, incidents = fedids.read(path), fedids.find_incidents(devices_model(), path)
    is_flagged = fedids.Detector.load(devices_model()).predict(flows)["verdict"] == "attack"
    if host:
        is_flagged = is_flagged.filter(flows["label"].ne_missing("benign"))
    named = "" if not host else "yes" if any(incident.host == host for incident in incidents) else "no"
    return [name, f"{len(is_flagged):,}", f"{100 * is_flagged.mean():.1f}", len(incidents), named]


if __name__ == "__main__":
    show(["Recording", "Flows", "Flagged", "Incidents", "Host named"], map(row, RECORDINGS))
