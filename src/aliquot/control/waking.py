"""Makes the scheduler try a waiting pod again."""

import logging
import time

from aliquot.control.books import Books
from aliquot.control.rooms import Rooms
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.model.names import RETRY_ANNOTATION

log = logging.getLogger(__name__)


async def wake_waiting_pods(client: Client, books: Books, rooms: Rooms) -> None:
    """The scheduler may retry before we have seen the room, and then not for five minutes.

    A changed annotation makes it try again.
    """
    for pod in (*rooms.take_pods_to_wake(), *books.take_pods_to_wake()):
        path = object_path("pods", pod.name, pod.namespace)
        try:
            await client.annotate(path, {RETRY_ANNOTATION: f"{time.time():.3f}"})
        except ApiError as error:
            if error.status != 404:
                log.warning("cannot wake %s/%s: %s", pod.namespace, pod.name, error)
            if not error.had_no_effect:
                books.wake_failed(pod)
