"""load.js for Python's asyncio, beside the package limits."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable

import limits
import limits.aio.storage
import limits.aio.strategies
from weir_client import AsyncClient

who, url, rules, callers, seconds = sys.argv[1:]
keys = [f"user-{i}" for i in range(10_000)]
Decide = Callable[[str], Awaitable[bool]]


def weir() -> Decide:
    client = AsyncClient(url, when_unavailable="refuse")

    async def decide(key: str) -> bool:
        return (await client.check({"user": key})).allowed

    return decide


def peer() -> Decide:
    storage = limits.aio.storage.RedisStorage(f"async+{url}", implementation="redispy", max_connections=1024)
    limiter = limits.aio.strategies.FixedWindowRateLimiter(storage)
    items = [limits.RateLimitItemPerHour(10**9 + i) for i in range(int(rules))]

    async def decide(key: str) -> bool:
        for item in items:
            if not await limiter.hit(item, key):
                return False
        return True

    return decide


async def run(decide: Decide, span: float) -> str:
    start, cpu, made = time.monotonic(), time.process_time(), 0

    async def caller() -> None:
        nonlocal made
        while time.monotonic() < start + span:
            made += 1
            if not await decide(keys[made * 7919 % len(keys)]):
                raise RuntimeError("refused")

    await asyncio.gather(*[caller() for _ in range(int(callers))])
    return f"{made / (time.monotonic() - start)} {(time.process_time() - cpu) * 1e6 / made}"


async def main() -> None:
    decide = weir() if who == "weir" else peer()
    await run(decide, 0.5)
    print(await run(decide, float(seconds)))


asyncio.run(main())
