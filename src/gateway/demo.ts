import { DEMO_PAGE } from "../generated/pages.js";
import { drain } from "../http/drain.js";

/** An API to try the gateway on. A browser gets a page at `/`, and all else a greeting in JSON. */
export async function demoOrigin(request: Request): Promise<Response> {
  await drain(request);
  const { pathname: path } = new URL(request.url);
  const headers = { "Cache-Control": "no-store" };
  if (path === "/" && request.headers.get("Accept")?.includes("text/html")) {
    return new Response(DEMO_PAGE, {
      headers: { ...headers, "Content-Type": "text/html; charset=utf-8" },
    });
  }
  const greeting = { message: "Hello from the demo origin.", method: request.method, path };
  return Response.json(greeting, { headers });
}
