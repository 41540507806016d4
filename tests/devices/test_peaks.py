import os
from dataclasses import replace

import pytest

from flopgrid.cli.main import main
from flopgrid.devices import limits
from flopgrid.devices.catalogue import catalogue
from flopgrid.devices.device import Device
from flopgrid.devices.kind import Peak
from flopgrid.errors import UsageError
from flopgrid.measure.plan import plan_device
from flopgrid.spec.load import load_spec
from made_up import CPU, H100, V3, ZEN3


def gflops(device, precision, **options):
    found = limits.peak(device, precision, **options)
    return found and found.gflops


def test_names_match_whole_and_unknown_hardware_gets_no_guess():
    assert gflops(H100, "bf16") == 989_000
    assert gflops(Device("cuda", "NVIDIA A10G"), "bf16") == 70_000
    for name in ("NVIDIA H100 CNX", "NVIDIA GH200", "NVIDIA L40 CNX", "NVIDIA GeForce RTX 4090 Laptop GPU"):
        assert gflops(Device("cuda", name), "bf16") is None
    assert gflops(replace(CPU, cpu=replace(ZEN3, core="")), "fp32") is None


def test_geforce_peaks_are_for_fp32_accumulation():
    assert gflops(Device("cuda", "NVIDIA GeForce RTX 4090"), "fp16") == 165_200


def test_half_a_chip_and_six_passes():
    assert gflops(V3, "bf16") == 61_500
    assert gflops(V3, "fp32") == pytest.approx(61_500 / 6)


def test_a_cpus_peak_is_cores_times_clock_times_width():
    hyperthreaded = replace(CPU, cpu=replace(ZEN3, cpus=(0, 1, 2, 3)))
    assert limits.peak(hyperthreaded, "fp32", threads=4, clock_ghz=3.2) == Peak(2 * 3.2 * 32, "measured clock")
    assert limits.peak(CPU, "fp64", threads=1) == Peak(3.0 * 16, "estimate")


def test_the_ceiling_is_above_any_real_speed_and_below_a_dropped_result():
    assert 250 < limits.ceiling(CPU, "fp32", 2) < 29_000
    assert 989_000 < limits.ceiling(H100, "bf16", 2) < 2 * 989_000


def test_a_cpu_that_the_catalogue_lacks_is_bounded_by_its_extensions():
    def ceiling(*extensions):
        return limits.ceiling(replace(CPU, cpu=replace(ZEN3, core="", model="New", extensions=extensions)), "int8", 1)

    assert 512 * 6 < ceiling("avx2", "avx512_vnni") < 10_000
    assert 2048 * 6 < ceiling("avx512f", "amx_int8") == ceiling("sve2", "sme") <= ceiling()


def test_every_entry_has_a_source():
    assert all(len(entry.source) > 10 for entry in (*catalogue().device, *catalogue().core))


def test_a_users_entries_come_first(tmp_path, monkeypatch):
    path = tmp_path / "own.toml"
    path.write_text(
        f'[[device]]\nnames = ["{H100.name}", "Mine"]\ntflops = {{ bfloat16 = 5 }}\nsource = "my datasheet"'
    )
    monkeypatch.setenv("FLOPGRID_HARDWARE", str(path))
    assert gflops(H100, "bf16") == gflops(Device("cuda", "Mine"), "bf16") == 5000

    (tmp_path / "bad.toml").write_text('[[device]]\nnames = ["Mine"]\ntflops = { bf16 = -1 }\nsource = "x"')
    monkeypatch.setenv("FLOPGRID_HARDWARE", str(tmp_path / "bad.toml"))
    with pytest.raises(UsageError, match=r"bad\.toml: .*tflops"):
        catalogue()


def test_the_hardware_flag_beats_the_variable_and_lasts_for_one_command(tmp_path, monkeypatch, capsys):
    for name in ("ByFlag", "ByVariable"):
        (tmp_path / name).write_text(f'[[device]]\nnames = ["{name}"]\ntflops = {{ bf16 = 5 }}\nsource = "mine"')
    monkeypatch.setenv("FLOPGRID_HARDWARE", str(tmp_path / "ByVariable"))
    assert main(["hardware", "--format", "csv", "--hardware", str(tmp_path / "ByFlag")]) == 0
    listed = capsys.readouterr().out
    assert ("ByFlag" in listed, "ByVariable" in listed) == (True, False)
    assert os.environ["FLOPGRID_HARDWARE"] == str(tmp_path / "ByVariable")
    assert (catalogue().find("ByFlag"), bool(catalogue().find("ByVariable"))) == (None, True)


def test_a_kernel_that_beats_a_geforce_cards_listed_fp8_is_not_called_a_fault():
    card = Device("cuda", "NVIDIA GeForce RTX 5090", capability=12.0)
    assert gflops(card, "fp8") < 800_000 < limits.ceiling(card, "fp8", 1)


def test_no_name_is_listed_twice():
    names = [name for entry in catalogue().device for name in entry.names]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("name", "precision", "tflops"),
    [("NVIDIA A10G", "int8", 140), ("NVIDIA GeForce RTX 4090", "bf16", 190)],
)
def test_a_real_speed_is_under_the_ceiling_where_the_listed_peak_is_absent_or_low(name, precision, tflops):
    assert 1.2 * tflops < limits.ceiling(Device("cuda", name), precision, 1) / 1000 < 4 * tflops


@pytest.mark.parametrize(("capability", "mib"), [(7.5, 6), (8.0, 40), (8.6, 6), (9.0, 60), (10.0, 128), (0, 128)])
def test_every_framework_is_told_a_cache_that_suits_the_card(capability, mib):
    plan = plan_device(load_spec(device="cuda"), replace(H100, capability=capability))
    assert {worker.start.cache_bytes for worker in plan.workers} == {mib << 20}
