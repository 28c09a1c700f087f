"""Runs the commands as processes."""

import asyncio
import json
import os
import sys


def spawn(*arguments):
    return asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reviewer_proxy", *map(str, arguments)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | {"COLUMNS": "200"},
    )


async def run(*arguments):
    process = await spawn(*arguments)
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


def write_lines(path, lines):
    """As a Windows editor might save it."""
    text = "".join(f"{json.dumps(line)}\n\n" for line in lines)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    return path


def answer_batch(requests, answer):
    """The lines of a Batch output file. `answer` gives the JSON for a request's body."""

    def output(request):
        message = {"role": "assistant", "content": json.dumps(answer(request["body"]))}
        body = {"choices": [{"message": message, "finish_reason": "stop"}]}
        response = {"status_code": 200, "body": body}
        return {"custom_id": request["custom_id"], "response": response, "error": None}

    return [output(json.loads(line)) for line in requests.read_text().splitlines()]
