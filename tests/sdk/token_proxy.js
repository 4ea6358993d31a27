// Adds a token to each request, since the conformance suite can't. It prints its port.
// Usage: PADDOCK_TOKEN=... node token_proxy.js EDGE_PORT
import http from "node:http";
import process from "node:process";
import { pipeline } from "node:stream";

const port = process.argv[2];

const proxy = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${process.env.PADDOCK_TOKEN}` };
  // Only the proxy's own port is replaced, so a foreign Host or Origin is for the edge to refuse.
  for (const name of ["host", "origin"].filter((key) => key in headers))
    headers[name] = headers[name].replace(`:${proxy.address().port}`, `:${port}`);

  const options = { host: "127.0.0.1", port, method: request.method, path: request.url, headers };
  const forwarded = http.request({ ...options, agent: false }, (answer) => {
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    pipeline(answer, response, () => {});
  });
  forwarded.on("error", () => response.destroy());
  response.on("close", () => forwarded.destroy());
  request.pipe(forwarded);
});
proxy.listen(0, "127.0.0.1", () => process.stdout.write(`${proxy.address().port}\n`));
