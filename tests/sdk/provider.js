// A real OpenID provider on loopback. It prints its URL, and signs anyone in who gives a name.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "sandboxes"],
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: () => ({ scope: "sandboxes", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: () => ({ groups: ["staff"] }),
});
server.on("request", provider.callback());
process.stdout.write(`${issuer}\n`);
