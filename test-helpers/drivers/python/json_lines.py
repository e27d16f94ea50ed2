"""The protocol of ../README.md, shared by the two Python adapters."""

import asyncio
import json
import logging
import sys
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

TIMEOUT_SECONDS = 60


async def serve(adapter: object, error_code: Callable[[Exception], int | None]) -> None:
    """Answers each request with the adapter's coroutine that is named like its `op`."""
    logging.basicConfig(level=logging.WARNING)
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        request = json.loads(line)
        try:
            reply = {"ok": await getattr(adapter, request["op"])(request)}
        except Exception as error:  # noqa: BLE001 - the test judges every failure
            reply = {"error": {"code": error_code(error), "message": repr(error)}}
        print(json.dumps(reply), flush=True)
