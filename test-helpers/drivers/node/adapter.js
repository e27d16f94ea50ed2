// The Node driver's adapter. The protocol is described in ../README.md.
"use strict";

const fs = require("node:fs");
const readline = require("node:readline");
const { Client, concurrent, errors, policies, types } = require("cassandra-driver");

const TIMEOUT_MS = 60_000;

let client;

const operations = {
  async connect(options) {
    client = new Client({
      contactPoints: [options.host],
      localDataCenter: options.data_center,
      keyspace: options.keyspace ?? undefined,
      credentials: options.login ?? undefined,
      sslOptions: options.authority ? { ca: fs.readFileSync(options.authority), rejectUnauthorized: true } : undefined,
      protocolOptions: { port: options.port, maxVersion: options.version ?? 0 },
      queryOptions: { consistency: types.consistencies.quorum },
      socketOptions: { connectTimeout: TIMEOUT_MS, readTimeout: TIMEOUT_MS },
      policies: { reconnection: new policies.reconnection.ConstantReconnectionPolicy(500) },
    });
    client.on("log", (level, source, message) => {
      if (level === "warning" || level === "error") {
        console.error(`${level} ${source}: ${message}`);
      }
    });
    await client.connect();
  },

  async execute({ cql, values, page_size: pageSize, tracing }) {
    const outcome = { rows: [], pages: 0 };
    const options = { prepare: values !== null, fetchSize: pageSize ?? undefined, traceQuery: tracing };
    let pageState;
    do {
      const page = await client.execute(cql, values, { ...options, pageState });
      outcome.rows.push(...(page.rows ?? []).map((row) => row.values()));
      outcome.pages += 1;
      outcome.trace_id = page.info.traceId?.toString();
      pageState = page.pageState;
    } while (pageState);
    return outcome;
  },

  // This driver prepares all of a batch's statements or none.
  async batch({ statements }) {
    const queries = statements.map(({ cql, values }) => ({ query: cql, params: values }));
    await client.batch(queries, { prepare: statements.some(({ values }) => values !== null) });
  },

  async copy({ select, update }) {
    const result = await client.execute(select);
    await client.execute(update, result.first().values(), { prepare: true });
  },

  async write_each({ cql, keys, writers }) {
    const options = { concurrencyLevel: writers, raiseOnFirstError: false };
    const outcome = await concurrent.executeConcurrent(client, cql, keys.map((key) => [key]), options);
    return outcome.errors.map(String);
  },

  hosts() {
    return client.hosts.keys();
  },

  protocol_version() {
    return client.controlConnection.protocolVersion;
  },

  async schema_agrees() {
    return client.metadata.checkSchemaAgreement();
  },

  async knows_column({ keyspace, table, column }) {
    const schema = await client.metadata.getTable(keyspace, table);
    return schema?.columnsByName[column] !== undefined;
  },
};

function code(error) {
  if (error instanceof errors.NoHostAvailableError) {
    return code(Object.values(error.innerErrors)[0]);
  }
  if (error instanceof errors.AuthenticationError) {
    return types.responseErrorCodes.badCredentials;
  }
  return error instanceof errors.ResponseError ? error.code : null;
}

async function reply(request) {
  try {
    return { ok: (await operations[request.op](request)) ?? null };
  } catch (error) {
    return { error: { code: code(error), message: String(error) } };
  }
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await reply(JSON.parse(line))));
  }
  process.exit(0);
}

main();
