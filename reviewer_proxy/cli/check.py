"""Prints the findings of `check`."""

import click

from reviewer_proxy.checkup import check_up
from reviewer_proxy.config.model import Config


async def print_checkup(config: Config) -> bool:
    all_ok = True
    async for finding in check_up(config):
        mark = click.style("ok  ", fg="green") if finding.ok else click.style("FAIL", fg="red")
        click.echo(f"{mark}  {finding.subject}: {finding.detail}")
        all_ok = all_ok and finding.ok
    return all_ok
