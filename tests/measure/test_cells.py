import pytest

from flopgrid.measure.agreement import FirstLoss, agreeing
from flopgrid.model.outcomes import WrongResultError


@pytest.mark.parametrize(
    ("losses", "agreed"),
    [
        ({"torch": 2.3, "tf": 2.3001, "jax": 2.2999}, {"torch": "tf jax", "tf": "torch jax", "jax": "torch tf"}),
        ({"torch": 2.3, "tf": 2.3, "jax": 2.4}, {"torch": "tf", "tf": "torch"}),
        ({"torch": 2.3, "tf": 2.4}, {}),
        ({"torch": 2.3}, {"torch": ""}),
        ({"torch": 2.3, "jax old": 2.3, "jax new": 2.4}, {"torch": "jax", "jax old": "torch"}),
        ({"jax old": 2.3, "jax new": 2.4}, {}),
        ({"jax old": 2.3, "jax new": 2.3}, {"jax old": "", "jax new": ""}),
    ],
)
def test_a_first_loss_that_nobody_else_reaches_gets_no_speed(losses, agreed):
    reached = [FirstLoss(name, name.split()[0], value) for name, value in losses.items()]
    for own in reached:
        if own.contender in agreed:
            assert agreeing(own, reached, "fp32") == agreed[own.contender].split()
        else:
            with pytest.raises(WrongResultError, match="its first loss is"):
                agreeing(own, reached, "fp32")
