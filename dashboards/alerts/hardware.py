"""Alerts on the devices themselves, whoever holds them."""

from stepwatch.dashboards.alerts.alert import DEVICE, PERCENT, Alert

# Not power_cap, at which a well-used card runs all day.
_THROTTLED = 'stepwatch_device_throttled{reason=~"thermal|hardware_slowdown|power_brake"}'

ALERTS = (
    Alert(
        name="StepwatchDeviceLost",
        severity="critical",
        dashboard="node",
        summary="A device no longer answers.",
        description=f"{DEVICE} has not answered for $lost_for.",
        query="""
            max by ($DEVICE) (stepwatch_device_up) == 0
            and on ($DEVICE) stepwatch_device_info{kind!~"mig|cpu"}
            unless on (instance) stepwatch_source_down_info{reason="paused"}""",
        pending="$lost_for",
    ),
    # By the time of the event: a counter that starts at 1 shows no increase.
    Alert(
        name="StepwatchHardwareXid",
        severity="critical",
        dashboard="node",
        summary="The driver reported a fault of a device.",
        description=f"""
            {DEVICE} reported XID {{{{ $labels.code }}}}, last {{{{ $value | humanizeDuration }}}} ago.""",
        query="""
            time() - max by ($DEVICE, code) (
              stepwatch_device_xid_last_seen_timestamp_seconds{code!~"$application_xids"}
            ) < $faults_last_seconds""",
    ),
    Alert(
        name="StepwatchApplicationXid",
        severity="info",
        dashboard="fleet",
        summary="The driver reported a fault that programs usually cause.",
        description="{{ $value }} device(s) reported XID {{ $labels.code }} in the last $faults_last.",
        query="""
            count by (code) (
              time() - stepwatch_device_xid_last_seen_timestamp_seconds{code=~"$application_xids"}
              < $faults_last_seconds
            )""",
    ),
    Alert(
        name="StepwatchDeviceUnhealthy",
        severity="critical",
        dashboard="node",
        summary="The driver reports a major or critical alarm of an NPU.",
        description=f"{DEVICE} is at health level {{{{ $value }}}} of 3.",
        query="max by ($DEVICE) (stepwatch_device_health_level) >= 2",
    ),
    Alert(
        name="StepwatchUncorrectedEcc",
        severity="critical",
        dashboard="node",
        summary="A device had memory errors that it could not correct.",
        description=f"{DEVICE} had {{{{ $value }}}} uncorrected ECC error(s) in the last $faults_last.",
        query="""
            max by ($DEVICE) (
              stepwatch_device_ecc_errors_total{type="uncorrected"}
              - min_over_time(stepwatch_device_ecc_errors_total{type="uncorrected"}[$faults_last])
            ) > 0""",
    ),
    Alert(
        name="StepwatchRowRemapFailed",
        severity="critical",
        dashboard="node",
        summary="A device could not replace a faulty row of its memory.",
        description=f"{DEVICE} failed to remap a memory row.",
        query="max by ($DEVICE) (stepwatch_device_row_remap_failed) == 1",
    ),
    Alert(
        name="StepwatchRowRemapPending",
        severity="warning",
        dashboard="node",
        summary="A device needs a reset to replace a faulty row of its memory.",
        description=f"{DEVICE} has a memory row that waits to be remapped.",
        query="max by ($DEVICE) (stepwatch_device_row_remap_pending) == 1",
    ),
    Alert(
        name="StepwatchDeviceThrottled",
        severity="warning",
        dashboard="node",
        summary="Heat or the power supply holds a device's clock down.",
        description=f"""
            {DEVICE} was throttled ({{{{ $labels.reason }}}}) for {PERCENT} of the last $throttled_for.""",
        query=f"""
            max by ($DEVICE, reason) (
              avg_over_time({_THROTTLED}[$throttled_for])
              and {_THROTTLED} offset $throttled_for
            ) > 0.5""",
    ),
)
