// `node site.js PORT`, in a sandbox: an app that does all it can to let other origins read it.
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import process from "node:process";

const files = {
  "/secret.js": ["text/javascript", "window.secret = true;"],
  "/secret.svg": ["image/svg+xml", '<svg xmlns="http://www.w3.org/2000/svg"/>'],
  "/framed.html": ["text/html", "<iframe></iframe>"],
};
const WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

const server = createServer((request, response) => {
  const form = '<form method="post"><button>Send</button></form>';
  const [type, body] = files[request.url] ?? ["text/html", `<h1>${request.method}</h1>${form}`];
  response.writeHead(200, {
    "Content-Type": type,
    "Cache-Control": "max-age=600",
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Content-Security-Policy": "frame-ancestors *",
    "Referrer-Policy": "no-referrer",
  });
  response.end(body);
});
server.on("upgrade", (request, socket) => {
  const key = request.headers["sec-websocket-key"] + WEBSOCKET_GUID;
  socket.on("error", () => socket.destroy());
  socket.write(
    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
      `Sec-WebSocket-Accept: ${createHash("sha1").update(key).digest("base64")}\r\n\r\n`,
  );
});
server.listen(process.argv[2], () => process.stdout.write("ready\n"));
