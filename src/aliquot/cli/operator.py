import asyncio
import sys
from argparse import Namespace
from functools import partial

from aliquot.cli.operator_flags import add_commands
from aliquot.cli.options import Parser
from aliquot.cli.output import Report, print_report
from aliquot.kube.client import Client
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.errors import BadInputError
from aliquot.tools.files.plugin_config import profiles_of_config_map
from aliquot.tools.operator.adopt import adopt
from aliquot.tools.operator.change import Change
from aliquot.tools.operator.nodes import Choice
from aliquot.tools.operator.profiles import Sharing
from aliquot.tools.operator.release import release
from aliquot.tools.operator.sharing import restore_sharing, set_sharing
from aliquot.tools.operator.status import read_status
from aliquot.tools.operator.text import difference_text, outcome_text, status_text
from aliquot.tools.operator.upgrade import Wish, upgrade_driver
from aliquot.tools.pods.cancelling import until_signal
from aliquot.tools.render.text import printable
from aliquot.tools.smoke.nodes import SmokeSettings, smoke_test

EXAMPLE = "aliquot operator status"


def add_arguments(parser: Parser) -> None:
    add_commands(parser)


def run(options: Namespace) -> int:
    report = asyncio.run(until_signal(_run(options)))
    if options.action == "status":
        print_report(report, options.output, status_text)
        return int(not report["ready"])
    print_report(report, options.output, outcome_text)
    return int(report["outcome"] not in ("done", "planned"))


async def _run(options: Namespace) -> Report:
    def show(differences: list[Report]) -> None:
        stream = sys.stdout if options.output == "text" else sys.stderr
        print(*difference_text(differences), sep="\n", file=stream, flush=True)

    if "nodes" in options:
        _check_choice(options)
    async with Client(ClusterChoice(options.kubeconfig, options.context)) as client:
        if options.action == "status":
            return await read_status(client, _choice(options), profiles_of_config_map)
        change = Change(client, options.dry_run, options.timeout, show, _tell)
        try:
            return await _CHANGES[options.action](change, options)
        except asyncio.CancelledError:
            _tell("interrupted; the same command goes on from here")
            raise


def _tell(text: str) -> None:
    print(f"aliquot: {printable(text)}", file=sys.stderr, flush=True)


def _check_choice(options: Namespace) -> None:
    if options.nodes and options.selector:
        raise BadInputError("both nodes and -l are given; choose nodes in one way")
    if options.action != "status" and not (options.nodes or options.selector.strip()):
        raise BadInputError("no node is chosen; name some, or pass -l with their labels")


def _choice(options: Namespace) -> Choice:
    return Choice(tuple(options.nodes), options.selector)


async def _sharing(change: Change, options: Namespace) -> Report:
    if options.restore:
        return await restore_sharing(change, _choice(options), profiles_of_config_map)
    sharing = Sharing(bool(options.mps), options.mps or options.time_slicing)
    return await set_sharing(change, _choice(options), sharing, profiles_of_config_map)


async def _upgrade(change: Change, options: Namespace) -> Report:
    settings = SmokeSettings(
        options.namespace, options.aliquot_namespace, options.smoke_image, options.runtime_class
    )
    smoke = partial(smoke_test, change.client, settings=settings, tell=_tell)
    wish = Wish(options.pool, options.version, options.fips_image)
    return await upgrade_driver(change, wish, profiles_of_config_map, smoke)


async def _adopt(change: Change, options: Namespace) -> Report:
    return await adopt(change, _choice(options), options.aliquot_namespace)


async def _release(change: Change, options: Namespace) -> Report:
    return await release(change, _choice(options), options.evict, profiles_of_config_map)


_CHANGES = {"sharing": _sharing, "upgrade-driver": _upgrade, "adopt": _adopt, "release": _release}
