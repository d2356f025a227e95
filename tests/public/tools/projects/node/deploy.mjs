// Node's own fetch, which before version 24 ignores the proxy's variables.
import { existsSync, writeFileSync } from "node:fs";

if (!existsSync("droplet.json")) {
  const reply = await fetch("https://api.digitalocean.com/v2/droplets", {
    method: "POST",
    headers: {
      authorization: `Bearer ${process.env.DIGITALOCEAN_TOKEN}`,
      "content-type": "application/json",
    },
    body: JSON.stringify({ name: "trainer", size: "gpu-h100x1-80gb", image: "gpu-h100x1-base" }),
  });
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  writeFileSync("droplet.json", await reply.text());
}
