import pytest

from flopgrid.errors import UsageError
from flopgrid.spec.hosts import Host, read_hosts, ssh_arguments


def test_a_list():
    hosts = read_hosts("ssh://me@tpu-vm, local, gpu:2222, ssh://[::1]/")
    assert [host.url for host in hosts] == ["ssh://me@tpu-vm", "", "ssh://gpu:2222", "ssh://[::1]"]
    assert ssh_arguments("ssh://me@corp.example@vm:2222") == ["-l", "me@corp.example", "-p", "2222", "--", "vm"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("h.toml", '[[host]]\nurl = "ssh://me@a"\nname = "v5e; one"\ndevices = ["tpu", "cpu"]\nprice = 1.2'),
        ("h.csv", 'Host;Name;Devices;Price\nme@a;"v5e; one";tpu, cpu;$1,2\n'),
    ],
)
def test_a_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_hosts(str(tmp_path / name)) == (Host("ssh://me@a", "v5e; one", ("tpu", "cpu"), 1.2),)


@pytest.mark.parametrize(
    "text",
    [
        "-oProxyCommand=x",
        "ssh://-v",
        "ssh://-l@a",
        "a; reboot",
        "a b",
        "ssh://a'b",
        'a"',
        "$(x)",
        "`x`@a",
        "a:99999",
        "a%h",
        "tcp://a",
    ],
)
def test_a_host_never_becomes_an_option_or_a_command(text):
    for read in (read_hosts, ssh_arguments):
        with pytest.raises(UsageError, match="is not a host"):
            read(text)
