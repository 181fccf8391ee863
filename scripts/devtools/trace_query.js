// Loads a trace into Perfetto's WebAssembly trace processor, and prints one value for each query.
//
// Usage: node trace_query.js PERFETTO_UI_FOLDER TRACE SQL...
// The UI's engine expects a web worker, so it gets the few globals of one.
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [ui, trace, ...queries] = process.argv.slice(2);
// The numbers are those of Perfetto's trace_processor.proto.
const RPC = { seq: 1, request: 2, fatalError: 5, traceData: 101, queryArgs: 103 };
const RESULT = { append: 201, query: 203, finalize: 212 };
const METHOD = { append: 1, finalize: 2, query: 3 };
const CHUNK_BYTES = 8 << 20;

function varint(value) {
  return value < 128 ? [value] : [128 | value % 128, ...varint(Math.floor(value / 128))];
}

function field(number, value) {
  if (typeof value === "number") return Buffer.from([...varint(8 * number), ...varint(value)]);
  return Buffer.concat([Buffer.from([...varint(8 * number + 2), ...varint(value.length)]), value]);
}

// The values of one field of a message that has only integers and byte strings.
function valuesOf(message, number) {
  const found = [];
  let at = 0;
  const next = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * next());
  while (at < message.length) {
    const [tag, value] = [next(), next()];
    const content = tag % 8 === 2 ? message.subarray(at, (at += value)) : value;
    if (tag >> 3 === number) found.push(content);
  }
  return found;
}

function within(message, ...numbers) {
  const step = (messages, number) => messages.flatMap((each) => valuesOf(each, number));
  return numbers.reduce(step, [message]);
}

function startEngine(port) {
  class XMLHttpRequest {
    open(_, name) {
      this.response = fs.readFileSync(path.join(ui, path.basename(name)));
    }
    send() {}
  }
  const location = { href: "file:///engine_bundle.js" };
  const worker = { WorkerGlobalScope: class {}, XMLHttpRequest, location, Uint8Array };
  Object.assign(worker, { console, performance, crypto, TextDecoder, URL, setTimeout, self: worker });
  vm.runInNewContext(fs.readFileSync(path.join(ui, "engine_bundle.js"), "utf8"), worker);
  worker.onmessage({ data: port });
}

function main() {
  let sequence = 1;
  const send = (method, ...fields) => {
    const replies = [];
    port.postMessage = (bytes) => replies.push(bytes);
    const header = [field(RPC.seq, sequence++), field(RPC.request, method)];
    port.onmessage({ data: field(1, Buffer.concat([...header, ...fields])) });
    const reply = Buffer.concat(replies);
    const places = [[RPC.fatalError], [RESULT.append, 2], [RESULT.finalize, 1], [RESULT.query, 2]];
    const errors = places.flatMap((place) => within(reply, 1, ...place)).join("");
    if (errors) throw new Error(errors);
    return reply;
  };
  const bytes = fs.readFileSync(trace);
  for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
    send(METHOD.append, field(RPC.traceData, bytes.subarray(at, at + CHUNK_BYTES)));
  }
  send(METHOD.finalize);
  for (const query of queries) {
    const asText = Buffer.from(`select coalesce(cast((${query}) as text), '')`);
    const reply = send(METHOD.query, field(RPC.queryArgs, field(1, asText)));
    console.log(within(reply, 1, RESULT.query, 3, 5).join("").replace(/\0$/, ""));
  }
}

const port = {};
startEngine(port);
// The engine finishes starting in promise callbacks, which all run before this.
setImmediate(main);
