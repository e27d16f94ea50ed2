"""The adapter of `acsylla`, which embeds a fork of the C++ driver."""

import asyncio
from pathlib import Path
from typing import Any

import acsylla
from acsylla import errors

from json_lines import TIMEOUT_SECONDS, Json, serve

ERROR_CODES = {
    errors.CassErrorServerBadCredentials: 0x0100,
    errors.CassErrorServerUnavailable: 0x1000,
    errors.CassErrorServerSyntaxError: 0x2000,
    errors.CassErrorServerUnauthorized: 0x2100,
    errors.CassErrorServerInvalidQuery: 0x2200,
    errors.CassErrorServerConfigError: 0x2300,
    errors.CassErrorServerAlreadyExists: 0x2400,
}


def error_code(error: Exception) -> int | None:
    return ERROR_CODES.get(type(error))


class Adapter:
    def __init__(self) -> None:
        self.addresses: set[str] = set()
        self.prepared: Json = {}

    async def connect(self, options: Json) -> None:
        def note_host(event: acsylla.HostListenerEvent, host: str) -> None:
            address = f"{host}:{options['port']}"
            if event.name == "REMOVE":
                self.addresses.discard(address)
            elif event.name != "DOWN":
                self.addresses.add(address)

        optional: Json = dict(options["login"] or {})
        if options["authority"]:
            optional["ssl_enabled"] = True
            optional["ssl_trusted_cert"] = Path(options["authority"]).read_text()
            optional["ssl_verify_flags"] = acsylla.SSLVerifyFlags.PEER_IDENTITY
        self.cluster = acsylla.create_cluster(
            [options["host"]],
            port=options["port"],
            protocol_version=options["version"],
            load_balance_dc_aware=options["data_center"],
            consistency=acsylla.Consistency.QUORUM,
            connect_timeout=TIMEOUT_SECONDS,
            request_timeout=TIMEOUT_SECONDS,
            # The default policy reports UNAVAILABLE as "no hosts".
            retry_policy="fallthrough",
            tracing_max_wait_time_ms=TIMEOUT_SECONDS * 1000,
            constant_reconnect_delay_ms=500,
            host_listener_callback=note_host,
            **optional,
        )
        self.session = await self.cluster.create_session(options["keyspace"])

    async def bind(self, cql: str, values: list[Any] | None) -> Any:
        if values is None:
            return acsylla.create_statement(cql)
        if cql not in self.prepared:
            self.prepared[cql] = await self.session.create_prepared(cql)
        return self.prepared[cql].bind(values)

    async def execute(self, request: Json) -> Json:
        statement = await self.bind(request["cql"], request["values"])
        statement.set_page_size(request["page_size"])
        statement.set_tracing(request["tracing"])
        rows, pages = [], 0
        while True:
            page: Any = await self.session.execute(statement)
            rows += [row.as_list() for row in page]
            pages += 1
            if not page.has_more_pages():
                return {"rows": rows, "pages": pages, "trace_id": page.tracing_id}
            statement.set_page_state(page.page_state())

    async def batch(self, request: Json) -> None:
        batch = acsylla.create_batch_logged()
        for statement in request["statements"]:
            batch.add_statement(await self.bind(statement["cql"], statement["values"]))
        await self.session.execute_batch(batch)

    async def copy(self, request: Json) -> None:
        select = await self.bind(request["select"], None)
        result: Any = await self.session.execute(select)
        await self.session.execute(await self.bind(request["update"], result.first().as_list()))

    async def write_each(self, request: Json) -> list[str]:
        slots = asyncio.Semaphore(request["writers"])

        async def write(key: str) -> None:
            async with slots:
                await self.session.execute(await self.bind(request["cql"], [key]))

        outcomes = await asyncio.gather(*map(write, request["keys"]), return_exceptions=True)
        return [repr(error) for error in outcomes if error]

    async def hosts(self, _request: Json) -> list[str]:
        return list(self.addresses)

    async def protocol_version(self, _request: Json) -> None:
        return None

    async def knows_column(self, request: Json) -> bool:
        schema = self.session.get_metadata()
        if request["table"] not in schema.get_tables(request["keyspace"]):
            return False
        table = schema.get_table_meta(request["keyspace"], request["table"])
        return any(column.name == request["column"] for column in table.columns)


if __name__ == "__main__":
    asyncio.run(serve(Adapter(), error_code))
