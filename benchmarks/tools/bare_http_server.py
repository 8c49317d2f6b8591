"""Answer every request with the same JSON, by the gateway's HTTP library: `bare_http_server.py SOCKET`."""

import asyncio
import sys

from aiohttp import web


async def answer(request: web.BaseRequest) -> web.Response:
    await request.read()
    return web.Response(body=b"{}", content_type="application/json")


async def main(path: str) -> None:
    server = await asyncio.get_running_loop().create_unix_server(web.Server(answer, access_log=None), path)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
