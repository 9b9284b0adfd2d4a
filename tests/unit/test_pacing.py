import asyncio

from aliquot.control.scheduler.pacing import Batches

AN_HOUR = 3600


async def _turn():
    for _ in range(5):
        await asyncio.sleep(0)


def _run_with_own_clock(story):
    async def main():
        loop, now = asyncio.get_running_loop(), [0.0]
        loop.time = lambda: now[0]

        async def pass_time(seconds):
            await _turn()
            now[0] += seconds
            await _turn()

        await story(Batches(AN_HOUR), pass_time)

    asyncio.run(main())


def test_a_lone_call_never_waits():
    async def story(bunches, pass_time):
        for _ in range(3):
            call = asyncio.create_task(bunches.join())
            await pass_time(0)
            assert call.done()
            await pass_time(AN_HOUR)

    _run_with_own_clock(story)


def test_close_followers_go_together_though_one_of_them_gives_up():
    async def story(bunches, pass_time):
        await bunches.join()
        for _ in range(2):
            quitter, early = (asyncio.create_task(bunches.join()) for _ in range(2))
            await pass_time(AN_HOUR - 1)
            late = asyncio.create_task(bunches.join())
            quitter.cancel()
            await pass_time(0)
            assert not early.done() and not late.done()
            await pass_time(1)
            assert early.done() and late.done()

    _run_with_own_clock(story)
