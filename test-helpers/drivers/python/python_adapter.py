"""The adapter of the Python driver, `cassandra-driver`."""

import asyncio
import ssl
from typing import Any

import cassandra
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.concurrent import execute_concurrent
from cassandra.policies import ConstantReconnectionPolicy, DCAwareRoundRobinPolicy, TokenAwarePolicy
from cassandra.protocol import ErrorMessage
from cassandra.query import BatchStatement, SimpleStatement, tuple_factory

from json_lines import TIMEOUT_SECONDS, Json, serve

ERROR_CODES = {
    cassandra.AuthenticationFailed: 0x0100,
    cassandra.Unavailable: 0x1000,
    cassandra.Unauthorized: 0x2100,
    cassandra.InvalidRequest: 0x2200,
    cassandra.AlreadyExists: 0x2400,
}


def error_code(error: Exception) -> int | None:
    if isinstance(error, NoHostAvailable):
        return next(map(error_code, error.errors.values()), None)
    if isinstance(error, ErrorMessage):
        return int(error.code)
    return ERROR_CODES.get(type(error))


class Adapter:
    async def connect(self, options: Json) -> None:
        profile = ExecutionProfile(
            load_balancing_policy=TokenAwarePolicy(DCAwareRoundRobinPolicy(options["data_center"])),
            consistency_level=cassandra.ConsistencyLevel.QUORUM,
            request_timeout=TIMEOUT_SECONDS,
            row_factory=tuple_factory,
        )
        optional: Json = {}
        if not options["default_timers"]:
            optional["reconnection_policy"] = ConstantReconnectionPolicy(0.5, max_attempts=None)
        if options["version"]:
            optional["protocol_version"] = options["version"]
        if options["login"]:
            optional["auth_provider"] = PlainTextAuthProvider(**options["login"])
        if options["authority"]:
            optional["ssl_context"] = ssl.create_default_context(cafile=options["authority"])
        self.cluster = Cluster(
            [options["host"]],
            port=options["port"],
            compression=options["compression"] or False,
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            connect_timeout=TIMEOUT_SECONDS,
            control_connection_timeout=TIMEOUT_SECONDS,
            **optional,
        )
        self.session = self.cluster.connect(options["keyspace"], wait_for_all_pools=True)
        self.prepared: Json = {}

    def bind(self, cql: str, values: list[Any] | None) -> Any:
        if values is None:
            return SimpleStatement(cql)
        if cql not in self.prepared:
            self.prepared[cql] = self.session.prepare(cql)
        return self.prepared[cql].bind(values)

    async def execute(self, request: Json) -> Json:
        statement = self.bind(request["cql"], request["values"])
        if request["page_size"]:
            statement.fetch_size = request["page_size"]
        result = self.session.execute(statement, trace=request["tracing"])
        rows, pages = list(result.current_rows), 1
        while result.has_more_pages:
            result.fetch_next_page()
            rows += result.current_rows
            pages += 1
        trace_id = str(result.response_future.get_query_trace_ids()[0]) if request["tracing"] else None
        return {"rows": rows, "pages": pages, "trace_id": trace_id}

    async def batch(self, request: Json) -> None:
        batch = BatchStatement()
        for statement in request["statements"]:
            batch.add(self.bind(statement["cql"], statement["values"]))
        self.session.execute(batch)

    async def copy(self, request: Json) -> None:
        row = self.session.execute(request["select"]).one()
        self.session.execute(self.bind(request["update"], list(row)))

    async def write_each(self, request: Json) -> list[str]:
        writes = [(self.bind(request["cql"], [key]), None) for key in request["keys"]]
        outcomes = execute_concurrent(self.session, writes, request["writers"], raise_on_first_error=False)
        return [repr(error) for succeeded, error in outcomes if not succeeded]

    async def hosts(self, _request: Json) -> list[str]:
        return [str(host.endpoint) for host in self.cluster.metadata.all_hosts()]

    async def protocol_version(self, _request: Json) -> int:
        return int(self.cluster.protocol_version)

    async def schema_agrees(self, _request: Json) -> bool:
        return bool(self.cluster.control_connection.wait_for_schema_agreement())

    async def knows_column(self, request: Json) -> bool:
        table = self.cluster.metadata.keyspaces[request["keyspace"]].tables.get(request["table"])
        return table is not None and request["column"] in table.columns


if __name__ == "__main__":
    asyncio.run(serve(Adapter(), error_code))
