"""Sensors made of files, read directly and through a shell, and the layouts of Android's and macOS's reports."""

import subprocess
from functools import partial

import pytest

from palmtop.errors import DeviceError
from palmtop.machines.probe import probe_here, probe_through
from palmtop.machines.sensors import Reading, Sensors, local_sensors

RAPL = "/sys/class/powercap/intel-rapl"
BATTERY = "/sys/class/power_supply/battery"
HWMON = "/sys/class/hwmon/hwmon"
THERMAL = "/sys/class/thermal"


class Machine:
    """A folder that stands for `/`, some commands' outputs, and a clock that the test moves."""

    def __init__(self, root, through_shell):
        self.root, self.outputs, self.seconds, self.round_trips = str(root), {}, 0.0, 0
        self.files = probe_through(self.shell) if through_shell else partial(probe_here, root=self.root)
        self.folder = root

    def shell(self, script):
        script = script.replace(" /sys/", f" {self.root}/sys/")
        return subprocess.check_output(["sh", "-c", script], text=True).replace(self.root, "")

    def write(self, folder, **files):
        (self.folder / folder[1:]).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (self.folder / folder[1:] / name).write_text(f"{value}\n")

    def probe(self, questions):
        self.round_trips += 1
        outputs = {question: self.outputs.get(question, "") for question in questions if question[0] != "/"}
        return {**self.files([question for question in questions if question[0] == "/"]), **outputs}

    def open(self, system="linux"):
        return Sensors(self.probe, system, (4, 5), now=lambda: self.seconds)


@pytest.fixture(params=[False, True], ids=["here", "shell"])
def machine(request, tmp_path):
    return Machine(tmp_path, request.param)


@pytest.fixture
def phone(machine, request):
    samples = request.config.rootpath.parent / "shared" / "phones" / "constructed"
    for service in ("battery", "thermalservice"):
        machine.outputs[f"dumpsys {service}"] = (samples / f"dumpsys-{service}.txt").read_text()
    return machine


def test_rapl_wraps_and_counts_each_joule_once(machine):
    zones = {":0": "package-0", ":1": "package-1", ":0:0": "core", ":2": "psys", "-mmio:0": "package-0"}
    for zone, name in zones.items():
        machine.write(RAPL + zone, name=name, energy_uj=99_000_000, max_energy_range_uj=100_000_000)
    sensors = machine.open()
    assert (sensors.source, sensors.why_no_energy, sensors.read().joules) == ("RAPL package", None, 0)
    for count, joules in [(2_000_000, 6), (90_000_000, 182), (1_000_000, 204)]:
        for zone in zones:
            machine.write(RAPL + zone, energy_uj=count)
        assert sensors.read().joules == joules


def test_counters_for_root_only(machine):
    machine.write(f"{RAPL}:0", name="package-0")
    (machine.folder / f"{RAPL[1:]}:0" / "energy_uj").mkdir()  # unreadable even if the tests run as root
    sensors = machine.open()
    assert f"sudo chmod a+r {RAPL}:0/energy_uj" in sensors.why_no_energy
    assert (sensors.source, sensors.read().joules) == (None, None)


def test_no_sensors(machine):
    machine.write(f"{HWMON}0", name="amdgpu", power1_input=30_000_000, temp1_input=60_000)
    machine.write("/sys/class/power_supply/mouse", type="Battery", scope="Device", capacity=50, status="Discharging")
    sensors = machine.open()
    assert sensors.read() == Reading()
    assert "no energy sensor" in sensors.why_no_energy


@pytest.mark.parametrize(("first_rail", "watts"), [("VDD_IN", 5), ("VDD_GPU_SOC", 8)])
def test_a_monitor_without_a_power_file(machine, first_rail, watts):
    volts = {f"in{n}_input": 5000 for n in range(1, 8)}
    amps = {"curr1_input": 1000, "curr2_input": 400, "curr3_input": 200, "curr4_input": 1600}
    machine.write(f"{HWMON}1", name="ina3221", in1_label=first_rail, **volts, **amps)
    sensors = machine.open()
    machine.seconds = 2
    assert (sensors.source, sensors.read().joules) == ("INA3221 power monitor", pytest.approx(2 * watts))


@pytest.mark.parametrize("unit", [-1000, 1000, -1], ids=["µA", "positive", "mA"])
def test_battery_drain_is_integrated(machine, unit):
    state = {"type": "Battery", "status": "Discharging", "capacity": 80, "voltage_now": 4_000_000}
    for folder in (BATTERY, "/sys/class/power_supply/fuel gauge"):
        machine.write(folder, **state, current_now=250 * unit, charge_full=4_000_000)
    machine.write("/sys/class/power_supply/usb", type="USB", online=0)
    sensors = machine.open("android")
    machine.seconds = 3
    machine.write(BATTERY, current_now=750 * unit, capacity=79)
    assert sensors.read() == Reading(joules=pytest.approx(6), battery_percent=79)
    assert (sensors.source, sensors.battery_joules) == ("battery drain", pytest.approx(4 * 3600 * 3.85))

    # With charging switched off the status may stay as it was, while the cable feeds the phone.
    machine.write("/sys/class/power_supply/usb", online=1)
    assert sensors.read().joules is None
    machine.write("/sys/class/power_supply/usb", online=0)
    assert sensors.read().joules is None
    assert "wireless adb" in sensors.why_no_energy


def test_only_believable_cpu_zones_count(machine):
    zones = {"cpu-0-0": 51_000, "BIG": 63_500, "cpu-1-0": -274_000, "cpu-1-1": "", "cpu-hw-trip-0": 95_000}
    zones |= {"soc": 88_000, "gpuss-0": 70_000, "cpu-vdd": 3900}
    for n, (kind, value) in enumerate(zones.items()):
        machine.write(f"{THERMAL}/thermal_zone{n}", type=kind, temp=value)
    machine.write(f"{THERMAL}/cooling_device0", type="pwm-fan", cur_state=2)
    machine.write(f"{THERMAL}/cooling_device1", type="cpufreq-cpu4", cur_state=0)
    for cpu, khz in [(0, 2_900_000), (4, 600_000), (5, 2_400_000)]:
        machine.write(f"/sys/devices/system/cpu/cpu{cpu}/cpufreq", scaling_cur_freq=khz)
    sensors = machine.open()
    assert sensors.read() == Reading(celsius=63.5, clock_mhz=2400, throttled=False)
    machine.write(f"{THERMAL}/cooling_device1", cur_state=1)
    assert sensors.read().throttled


def test_a_pc_counts_throttling_events_and_a_raspberry_pi_has_flags(machine):
    events, firmware = "/sys/devices/system/cpu/cpu0/thermal_throttle", "/sys/devices/platform/soc/soc:firmware"
    machine.write(f"{HWMON}2", name="coretemp", temp1_input=71_000, temp2_input=74_000)
    machine.write(events, package_throttle_count=5)
    machine.write(firmware, get_throttled=50000)  # only what has happened since it started
    sensors = machine.open()
    assert sensors.read() == Reading(celsius=74, throttled=False)
    machine.write(events, package_throttle_count=6)
    assert [sensors.read().throttled, sensors.read().throttled] == [True, False]
    machine.write(firmware, get_throttled=50005)
    assert sensors.read().throttled


@pytest.mark.shared
def test_a_phone_on_its_cable(phone):
    sensors = phone.open("android")
    phone.round_trips = 0
    assert sensors.read() == Reading(celsius=pytest.approx(68.2), battery_percent=64, throttled=True)
    assert phone.round_trips == 1
    assert "wireless adb" in sensors.why_no_energy
    assert sensors.battery_joules == pytest.approx(4.55 * 3600 * 3.85)


@pytest.mark.shared
def test_a_phone_off_its_cable(phone):
    state = phone.outputs["dumpsys battery"].replace("powered: true", "powered: false")
    phone.outputs["dumpsys battery"] = state.replace("status: 2", "status: 3")
    assert "does not report its battery's current" in phone.open("android").why_no_energy
    phone.outputs["cmd battery get -f current_now"] = "-500000\n"
    sensors = phone.open("android")
    phone.seconds = 2
    assert sensors.read().joules == pytest.approx(3.987)
    phone.outputs["dumpsys battery"] += "  (UPDATES STOPPED -- use 'reset' to restart)\n"
    assert "dumpsys battery reset" in phone.open("android").why_no_energy


@pytest.mark.shared
def test_a_thermal_service_without_sensors(phone):
    phone.outputs["dumpsys thermalservice"] = "Thermal Status: 0\nCached temperatures:\nHAL Ready: false\n"
    assert phone.open("android").read() == Reading(battery_percent=64)


def test_a_mac(machine):
    machine.outputs["ioreg -rn AppleSmartBattery"] = f"""+-o AppleSmartBattery  <class AppleSmartBattery>
    {{
      "CurrentCapacity" = 50
      "MaxCapacity" = 100
      "AppleRawMaxCapacity" = 4000
      "ExternalConnected" = No
      "Voltage" = 12000
      "BatteryData" = {{"Voltage"=1,"MaxCapacity"=7}}
      "InstantAmperage" = {2**64 - 500}
    }}"""
    sensors = machine.open("darwin")
    machine.seconds = 10
    assert sensors.read() == Reading(joules=pytest.approx(60), battery_percent=50)
    assert sensors.battery_joules == pytest.approx(4 * 3600 * 3 * 3.85)


def test_a_device_that_has_gone_reads_as_nothing(machine):
    def gone(_):
        raise DeviceError("unplugged")

    machine.write(f"{RAPL}:0", name="package-0", energy_uj=1)
    sensors = machine.open()
    machine.files = gone
    assert sensors.read() == Reading()


def test_commands_keep_their_own_output():
    probe = probe_through(lambda script: subprocess.check_output(["sh", "-c", script], text=True))
    commands = ["printf a", "no-such-command", "echo b; echo c"]
    assert probe(commands) == probe_here(commands) == dict(zip(commands, ["a", "", "b\nc\n"], strict=True))


def test_this_machine_has_a_source_or_a_reason():
    sensors = local_sensors()
    assert (sensors.read().joules is None) == (sensors.source is None) == bool(sensors.why_no_energy)
