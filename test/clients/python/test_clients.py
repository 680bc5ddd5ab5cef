"""Client and AsyncClient, against a real server."""

import asyncio
import inspect
import math
import multiprocessing
import threading
import time
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from weir_client import AsyncClient, Client, UnavailableError, WeirError, _async_transport, _blocking_transport
from weir_server import Weir


async def call(method, *args, **options):
    """Calls a method of either client, and leaves the event loop free meanwhile."""
    if inspect.iscoroutinefunction(method):
        return await method(*args, **options)
    return await asyncio.to_thread(method, *args, **options)


async def eventually(condition):
    async with asyncio.timeout(10):
        while not await call(condition):
            await asyncio.sleep(0.005)


class BothClients:
    """What holds for either client."""

    def setUp(self):
        self.weir = Weir(self)
        self.errors = []

    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
        self.client = self.connect()

    def connect(self, url=None, **options):
        client = self.kind(url or self.weir.url, **{"timeout": 10, "on_error": self.errors.append, **options})
        self.addCleanup(client.close)
        return client

    def count_batches(self):
        spy = mock.patch.object(self.transport, "encode_batch", wraps=self.transport.encode_batch)
        return self.enterContext(spy)

    async def used(self, **attributes):
        return (await call(self.client.check, attributes, peek=True)).limits[0]["used"]

    async def test_check(self):
        first, second, third = [await call(self.client.check, {"pair": "a"}) for _ in range(3)]
        self.assertEqual([bool(first), bool(second), bool(third)], [True, True, False])
        self.assertEqual(first.limits[0]["remaining"], 1)
        self.assertEqual(third.refused_by, "pair")
        self.assertAlmostEqual(third.retry_after, 3600, delta=120)
        self.assertTrue(await call(self.client.check, {"pair": "a"}, force=True))
        self.assertTrue(await call(self.client.check, {"pair": "a", "paced": "a"}, rules=["paced"]))

    async def test_a_value_is_sent_as_its_text(self):
        key = uuid.uuid4()
        for value in key, str(key).encode():
            await call(self.client.check, {"pair": value})
        self.assertFalse(await call(self.client.check, {"pair": str(key)}))

    async def test_wait(self):
        start = time.monotonic()
        for _ in range(2):
            self.assertTrue(await call(self.client.wait, {"paced": "a"}))
        self.assertGreater(time.monotonic() - start, 0.19)
        self.assertEqual((await call(self.client.wait, {"sized": "a", "size": 2000000})).never, "cost_too_high")

    async def test_hold_waits_for_a_slot_for_all_of_max_wait(self):
        held = await call(self.client.hold, {"slot": "a"})
        start = time.monotonic()
        self.assertFalse(await call(self.client.hold, {"slot": "a"}, max_wait=0.05))
        self.assertGreaterEqual(time.monotonic() - start, 0.05)
        waiting = asyncio.create_task(call(self.client.hold, {"slot": "a"}, max_wait=10))
        await call(held.settle)
        self.assertTrue(await waiting)

    async def test_only_the_first_settlement_corrects_the_estimate(self):
        held = await call(self.client.hold, {"rows": "a"})
        self.assertEqual(await self.used(rows="a"), 10)
        await call(held.settle, {"response.header.x-rows": 3})
        await call(held.settle, {"response.header.x-rows": 50})
        self.assertEqual(await self.used(rows="a"), 3)
        self.assertEqual(self.errors, [])

    async def test_a_malformed_settlement_frees_the_slot(self):
        for value in [1], math.nan, "x" * 100_000:
            held = await call(self.client.hold, {"slot": "a"})
            self.assertTrue(held)
            await call(held.settle, {"response.header.x-rows": value})
            self.assertIsInstance(self.errors.pop(), WeirError)
        self.assertEqual(await self.used(slot="a"), 0)

    async def test_a_hold_is_renewed(self):
        self.enterContext(mock.patch(f"{self.kind.__module__}.RENEW_EVERY", 0.01))
        held = await call(self.client.hold, {"slot": "a"})
        self.weir.stop()
        await eventually(lambda: self.errors)
        self.assertIsInstance(self.errors[0], UnavailableError)
        await call(held.settle)

    async def test_a_bad_check_fails_alone(self):
        bad = [["list"], "x" * 10_000, "x" * 100_000, "\ud800", b"\xff", math.nan, object()]
        values = [value for i, wrong in enumerate(bad) for value in (i, wrong)]
        answers = await asyncio.gather(*[call(self.client.check, {"pair": v}) for v in values], return_exceptions=True)
        self.assertEqual([answer.limits[0]["used"] for answer in answers[::2]], [1] * len(bad))
        self.assertEqual([getattr(e, "status", e) for e in answers[1::2]], [400, 400, 413, 400, 400, 400, 400])

    async def test_when_unavailable(self):
        self.weir.stop()
        for options, allowed in ({}, True), ({"when_unavailable": "refuse"}, False):
            answer = await call(self.connect(**options).check, {"pair": "a"})
            self.assertEqual((answer.allowed, answer.unjudged), (allowed, True))
            self.assertIsInstance(self.errors.pop(), UnavailableError)

    async def test_a_failure_is_logged_by_default(self):
        self.weir.stop()
        with self.assertLogs("weir_client") as logs:
            await call(self.kind(self.weir.url).check, {})
        self.assertIn("cannot be reached", logs.output[0])

    async def test_a_check_that_times_out_is_not_sent_again(self):
        with self.weir.frozen():
            answer = await call(self.connect(timeout=0.05).check, {"rows": "a"})
        self.assertTrue(answer.unjudged)
        self.assertIn("within 0.05 s", str(self.errors.pop()))
        self.assertLessEqual(await self.used(rows="a"), 10)

    async def test_few_checks_are_sent_to_a_frozen_server_and_their_slots_are_freed(self):
        client = self.connect(timeout=0.02)
        with self.weir.frozen():
            for i in range(20):
                self.assertTrue((await call(client.hold, {"slot": i, "sized": "a"})).answer.unjudged)

        async def is_all_freed():
            return not client._transport._overdue and not any([await self.used(slot=i) for i in range(20)])

        await eventually(is_all_freed)
        self.assertLessEqual(await self.used(sized="a"), 16)

    async def test_a_wrong_token_is_an_error(self):
        url = Weir(self, "--api-token=a-token-of-some-length").url
        self.assertTrue((await call(self.connect(url, token="a-token-of-some-length\n").check, {"pair": "a"})).limits)
        with self.assertRaisesRegex(WeirError, "401"):
            await call(self.connect(url, token="wrong").check, {"pair": "a"})

    async def test_a_restart_fails_no_check(self):
        await asyncio.gather(*[call(self.client.check, {"pair": "a"}) for _ in range(4)])
        self.weir.stop()
        self.weir.start()
        self.assertEqual(await self.used(pair="b"), 0)
        self.assertEqual(self.errors, [])


class Blocking(BothClients, unittest.IsolatedAsyncioTestCase):
    kind = Client
    transport = _blocking_transport

    async def test_checks_that_queue_share_a_batch(self):
        batches = self.count_batches()
        with self.weir.frozen():
            checks = asyncio.gather(*[call(self.client.check, {"sized": i, "size": i}) for i in range(1, 49)])
            await eventually(lambda: len(self.client._transport._queue) == 32)
        self.assertEqual([answer.limits[0]["used"] for answer in await checks], list(range(1, 49)))
        self.assertEqual(batches.call_count, 17)

    def spend(self, size, times=20):
        """Charges a new key, so that an answer which is meant for another caller shows."""
        for _ in range(times):
            answer = self.client.check({"sized": uuid.uuid4(), "size": size})
            self.assertEqual(answer.limits[0]["used"], size)

    def fork(self, size):
        child = multiprocessing.get_context("fork").Process(target=self.spend, args=(size,), daemon=True)
        child.start()
        self.addCleanup(child.kill)
        return child

    def assert_succeed(self, children):
        for child in children:
            child.join(20)
            self.assertEqual(child.exitcode, 0)

    def test_a_fork_with_an_idle_connection(self):
        self.spend(1, times=1)
        children = [self.fork(size) for size in (2, 3)]
        self.spend(1)
        self.assert_succeed(children)

    def test_a_fork_while_threads_are_busy(self):
        done = threading.Event()

        def keep_spending(size):
            while not done.is_set():
                self.spend(size, times=1)

        with ThreadPoolExecutor(24) as pool:
            threads = [pool.submit(keep_spending, size) for size in range(1, 25)]
            try:
                children = [self.fork(size) for size in range(100, 104)]
            finally:
                done.set()
        for thread in threads:
            thread.result()
        self.assert_succeed(children)


class Asyncio(BothClients, unittest.IsolatedAsyncioTestCase):
    kind = AsyncClient
    transport = _async_transport

    async def assert_slot_is_freed(self):
        async def is_free():
            return await self.used(slot="a") == 0

        await eventually(is_free)

    async def test_checks_of_one_moment_share_a_batch(self):
        batches = self.count_batches()
        answers = await asyncio.gather(*[self.client.check({"sized": i, "size": i}) for i in range(1, 251)])
        self.assertEqual([answer.limits[0]["used"] for answer in answers], list(range(1, 251)))
        self.assertEqual([len(batch.args[0]) for batch in batches.call_args_list], [100, 100, 50])

    async def test_the_loop_runs_while_weir_is_frozen(self):
        held = await self.client.hold({"slot": "a"})
        with self.weir.frozen():
            calls = [held.settle(), self.client.check({"pair": "a"}), self.connect().wait({"pair": "b"})]
            tasks = [asyncio.create_task(each) for each in calls]
            done, _ = await asyncio.wait(tasks, timeout=0.05)
        self.assertEqual(done, set())
        await asyncio.gather(*tasks)
        self.assertEqual(self.errors, [])

    async def test_a_check_cancelled_before_it_is_sent_is_not_charged(self):
        task = asyncio.create_task(self.client.check({"pair": "a"}))
        asyncio.get_running_loop().call_soon(task.cancel)
        await asyncio.wait([task])
        await self.client.check({})
        self.assertEqual(await self.used(pair="a"), 0)

    async def test_a_hold_cancelled_in_flight_frees_its_slot(self):
        with self.weir.frozen():
            task = asyncio.create_task(self.client.hold({"slot": "a"}))
            neighbor = asyncio.create_task(self.client.check({}))
            await asyncio.sleep(0.02)
            task.cancel()
        await neighbor
        await self.assert_slot_is_freed()

    async def test_a_hold_cancelled_as_its_answer_arrives_frees_its_slot(self):
        async def cancel_the_next_of_the_batch():
            await self.client.check({})
            task.cancel()

        neighbor = asyncio.create_task(cancel_the_next_of_the_batch())
        task = asyncio.create_task(self.client.hold({"slot": "a"}))
        await asyncio.wait([neighbor, task])
        self.assertTrue(task.cancelled())
        await self.assert_slot_is_freed()

    async def test_work_that_is_cancelled_frees_its_slot(self):
        with self.assertRaises(TimeoutError):
            async with asyncio.timeout(None) as timeout, await self.client.hold({"slot": "a"}):
                timeout.reschedule(0)
                await asyncio.Event().wait()
        self.assertEqual(await self.used(slot="a"), 0)

    def test_a_client_outlives_its_loop(self):
        def use_in_three_loops():
            client = AsyncClient(self.weir.url, on_error=self.errors.append)
            allowed = [asyncio.run(client.check({"pair": "a"})).allowed for _ in range(3)]
            client.close()
            return allowed

        with ThreadPoolExecutor() as pool:
            self.assertEqual(pool.submit(use_in_three_loops).result(), [True, True, False])
        self.assertEqual(self.errors, [])
