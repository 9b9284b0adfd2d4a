from argparse import Namespace

from aliquot.cli import park
from aliquot.model.parking import WAKE

EXAMPLE = "aliquot wake notebook"

add_arguments = park.add_arguments


def run(options: Namespace) -> int:
    return park.run(options, WAKE)
