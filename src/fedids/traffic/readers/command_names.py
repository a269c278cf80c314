"""Numbers by the names that logs give: those of the protocols' own tables, and whatever a log spells differently."""

from fedids.traffic.protocols import bacnet, dnp3, ethernet_ip, modbus
from fedids.traffic.protocols.protocol import Protocol


def _by_name(protocol: Protocol) -> dict[str, int]:
    return {
        name: key if isinstance(key, int) else key[0]
        for names in protocol.functions.values()
        for key, name in names.items()
    }


MODBUS = _by_name(modbus.MODBUS) | {"report_slave_id": 17, "encap_interface_transport": 43}
MODBUS |= {"program_484": 9, "poll_484": 10, "program_584_984": 13, "poll_584_984": 14, "program_884_u84": 18}
MODBUS |= {"reset_comm_link_884_u84": 19, "program_concept": 40, "multiple_function_codes": 41}
MODBUS |= {"program_unity": 90, "object_messaging": 91, "firmware_replacement": 125}
MODBUS |= {"program_584_984_2": 126, "report_local_address": 127}
DIAGNOSTICS = {"restart communications option": 1, "change ASCII input delimiter": 3, "force listen only mode": 4}
DNP3 = _by_name(dnp3.DNP3) | {"direct_operate_nr": 6, "immed_freeze": 7, "immed_freeze_nr": 8}
DNP3 |= {"freeze_clear": 9, "freeze_clear_nr": 10, "freeze_at_time_nr": 12, "initialize_data": 15}
DNP3 |= {"initialize_appl": 16, "start_appl": 17, "stop_appl": 18, "save_config": 19, "enable_unsolicited": 20}
DNP3 |= {"disable_unsolicited": 21, "delay_measure": 23, "activate_config": 31, "authenticate_req": 32}
DNP3 |= {"authenticate_req_nr": 33, "response": 129, "unsolicited_response": 130, "authenticate_resp": 131}
BACNET = _by_name(bacnet.BACNET) | {"reinitialized_device": 20}
BACNET_KINDS = {"confirmed_request": bacnet.CONFIRMED, "unconfirmed_request": bacnet.UNCONFIRMED}
CIP = _by_name(ethernet_ip.ETHERNET_IP) | {"get attributes single": 0x0E, "set attributes single": 0x10}
CIP |= {"no forward open": 0x17, "execute PCCC service": 0x4B, "read data": 0x4C, "write data": 0x4D}
CIP |= {"read write modify data": 0x4E, "read data fragmented": 0x52, "write data fragmented": 0x53}
CIP_CLASSES = {"connection manager": 0x06, "file": 0x37, "modbus": 0x44, "PCCC class": 0x67}
IEC_TYPES = {
    name: number
    for first, names in {
        45: "C_SC_NA C_DC_NA C_RC_NA C_SE_NA C_SE_NB C_SE_NC C_BO_NA",
        58: "C_SC_TA C_DC_TA C_RC_TA C_SE_TA C_SE_TB C_SE_TC C_BO_TA",
        100: "C_IC_NA C_CI_NA C_RD_NA C_CS_NA C_TS_NA C_RP_NA C_CD_NA C_TS_TA",
        110: "P_ME_NA P_ME_NB P_ME_NC P_AC_NA",
        120: "F_FR_NA F_SR_NA F_SC_NA F_LS_NA F_AF_NA F_SG_NA F_DR_TA F_SC_NB",
    }.items()
    for number, name in enumerate((f"{name}_1" for name in names.split()), first)
}
IEC_CAUSES = {"spont": 3, "req": 5, "act": 6, "deact": 8, "file": 13, "file_data_trans": 13}
