import pytest

from flopgrid.errors import UsageError
from flopgrid.spec.prices import Price, read_prices


def read(tmp_path, text, name="prices.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return read_prices(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "platform,usd_per_hour\ngpu,0.75\ncpu,1.125\n"),
        ("p.csv", "platform;usd_per_hour\r\ngpu;0,75\r\ncpu;1,125\r\n"),
        ("p.csv", "\ufeffPrices, December\n\nPlatform,USD per hour\n\nGPU,$0.75\n,\nCPU,1.125 USD\n"),
        ("p.csv", "platform,usd_per_hour,host_usd_per_hour\ngpu,0.5,0.25\ncpu,1.125,\n"),
        ("p.toml", "gpu = 0.75\ncpu = 1.125"),
        ("p.toml", '[gpu]\nusd_per_hour = "$0.75"\n[cpu]\nprice = 1.125'),
        (
            "p.toml",
            '[[price]]\nplatform = "gpu"\nusd_per_hour = 0.75\n[[price]]\nplatform = "cpu"\nusd_per_hour = 1.125',
        ),
    ],
)
def test_prices_as_people_save_them(tmp_path, name, text):
    assert {key: price.per_hour for key, price in read(tmp_path, text, name).items()} == {"gpu": 0.75, "cpu": 1.125}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("platform;usd_per_hour\ngpu;1,125", "decimal mark or a thousands mark"),
        ("platform,usd_per_hour\ngpu,0,75", "decimal comma outside quotes"),
        ("platform,usd_per_hour\ngpu,free", "line 2: usd_per_hour is 'free'"),
        ("platform,usd_per_hour\ngpu,-1", "negative"),
        ("platform,usd_per_hour\ngpu,", "no price"),
        ("platform,usd_per_hour\ngpu,1\nGPU,2", "second, different price"),
        ("platform,price\ngpu,$1\ncpu,2 €", "mixes EUR and USD"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        read(tmp_path, text)


def test_break_even():
    assert Price("gpu", 1.1, purchase=1000, watts=500, per_kwh=0.2).break_even_hours == pytest.approx(1000)
    assert Price("gpu", 0.1, purchase=1000, watts=500, per_kwh=0.2).break_even_hours == float("inf")
