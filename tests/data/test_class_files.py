from pathlib import Path

import pytest

from fedids.data.class_files import class_names, look_like_classes

CLASSES = {
    "a file each": {"cam/benign_traffic.csv": "benign_traffic", "cam/okiru.csv.gz": "okiru", "bell/okiru.csv": "okiru"},
    "numbered devices": {"1.benign.csv": "benign", "1.mirai.udp.csv": "mirai.udp", "2.benign.csv": "benign"},
    "families beside a file": {
        "d/benign.csv": "benign",
        "d/gafgyt/udp.csv": "gafgyt/udp",
        "d/mirai/udp.csv": "mirai/udp",
    },
    "numbered parts": {
        "Benign_Final/BenignTraffic1.pcap.csv": "BenignTraffic",
        "DDoS-ICMP_Flood/DDoS-ICMP_Flood.pcap.csv": "DDoS-ICMP_Flood",
        "DDoS-ICMP_Flood/DDoS-ICMP_Flood12.pcap.csv": "DDoS-ICMP_Flood",
    },
    "a folder each": {"normal/monday.csv": "normal", "okiru/monday.csv": "okiru", "okiru/part-0002.csv": "okiru"},
    "one of two names an attack": {"baseline.csv": "baseline", "syn_flood.csv": "syn_flood"},
    "no benign name": {"idle.csv": "idle", "scan_train.csv": "scan", "flood (2).csv": "flood"},
    "below a misleading folder, with no benign name": {
        "normal/idle.csv": "idle",
        "normal/scan.csv": "scan",
        "normal/dos.csv": "dos",
    },
    "below a misleading folder": {"normal/benign.csv": "benign", "normal/okiru.csv": "okiru"},
}


@pytest.mark.parametrize("layout", CLASSES)
def test_classes_come_from_names(layout):
    classes = {Path("/data", file): name for file, name in CLASSES[layout].items()}
    assert class_names(list(classes)) == classes
    assert look_like_classes(classes.values())


@pytest.mark.parametrize(
    "files",
    [
        "plant-a.csv plant-b.csv",
        "monday.csv tuesday.csv",
        "2024-02-01.csv 2024-02-02.csv",
        "normal_monday.csv normal_tuesday.csv",
        "normal/cam.csv normal/bell.csv",
        "barcode_scanner.csv floodlight.csv clean_room.csv injection_moulding.csv",
        "assembly.csv injection_moulding.csv",
        "flood.csv",
    ],
)
def test_sites_and_days_are_no_classes(files):
    assert not look_like_classes(class_names([Path("/data", file) for file in files.split()]).values())
