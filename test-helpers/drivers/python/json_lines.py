"""The protocol of ../README.md, shared by the two Python adapters."""

import asyncio
import json
import logging
import sys
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

TIMEOUT_SECONDS = 60


class OneLineFormatter(logging.Formatter):
    """Tests judge a log line by line, so a record keeps its exception and drops the traceback."""

    def format(self, record: logging.LogRecord) -> str:
        cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
        return f"{record.levelname} {record.name}: {record.getMessage()}{cause}"


async def serve(adapter: object, error_code: Callable[[Exception], int | None]) -> None:
    """Answers each request with the adapter's coroutine that is named like its `op`."""
    handler = logging.StreamHandler()
    handler.setFormatter(OneLineFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        request = json.loads(line)
        try:
            reply = {"ok": await getattr(adapter, request["op"])(request)}
        except Exception as error:  # noqa: BLE001 - the test judges every failure
            reply = {"error": {"code": error_code(error), "message": repr(error)}}
        print(json.dumps(reply), flush=True)
