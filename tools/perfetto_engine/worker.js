// Hosts the web worker in which Perfetto's UI runs its engine, with stdin and stdout as its port.
// Usage: node worker.js FOLDER, where FOLDER holds engine_bundle.js and its WebAssembly.
const { readFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const { runInThisContext } = require("node:vm");

const { argv, stdin, stdout } = process;
const load = (url) => readFileSync(join(argv[2], basename(url)));

class FileRequest {
  status = 200;
  open(_method, url) {
    this.response = new Uint8Array(load(url)).buffer;
  }
  send() {}
}

// With `process` in sight, the bundle would take its code path for node, which was left out of it.
Object.assign(globalThis, {
  process: undefined,
  self: globalThis,
  location: { href: "file:///" },
  importScripts() {},
  WorkerGlobalScope: class {},
  XMLHttpRequest: FileRequest,
});
console.log = console.error;
runInThisContext(load("engine_bundle.js").toString());

setTimeout(() => {
  const port = { postMessage: (reply) => stdout.write(Buffer.from(reply)) };
  self.onmessage({ data: port });
  stdin.on("data", (request) => port.onmessage({ data: new Uint8Array(request) }));
});
