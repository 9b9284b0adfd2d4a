import pytest

from aliquot.enforce.limiter.correction import corrected_mib
from aliquot.model.usage import Account

HOLDING = Account(*[0] * 10)._replace(held_mib=1320, context_mib=320)


@pytest.mark.parametrize(
    ("details", "figure", "earlier", "correction"),
    [
        ({}, 1500, 0, 180),
        ({}, 1100, 0, -220),
        ({}, 1, 0, -320),
        ({"unattributed_mib": 1000}, 300, 0, -20),
        ({"inexact_mib": 1000}, 300, -20, -20),
        ({"inexact_mib": 1000}, 300, 50, 0),
        ({"exported_mib": 1000}, 300, 0, 0),
        ({"imported_mib": 500}, 1830, 0, 10),
    ],
)
def test_a_low_figure_never_gives_away_what_is_really_held(details, figure, earlier, correction):
    assert corrected_mib(HOLDING._replace(**details), figure, earlier, 0) == correction
