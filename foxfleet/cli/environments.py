"""`foxfleet envs`, `doctor` and `install grf`."""

from importlib import import_module
from typing import Annotated

import typer


def list_envs() -> None:
    """List the environments."""
    from foxfleet_core.env_families import ENV_FAMILIES

    for name, family in ENV_FAMILIES.items():
        if family.has_tasks:
            print(*(f"{name}:{task}" for task in import_module(family.adapter_module).list_tasks()), sep="\n")
        else:
            print(name)


def diagnose_installation() -> None:
    """Report what is installed, and how to install what is missing."""
    from foxfleet.install import basics, grf, smac

    findings = [*basics.diagnose(), *grf.diagnose(), *smac.diagnose("smac")]
    findings += [finding for finding in smac.diagnose("smacv2") if finding.subject.startswith("SMACv2")]
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        print(f"{'ok' if finding.ok else 'missing':<7}  {finding.subject:<{width}}  {finding.detail}")


def install_grf(
    force: Annotated[bool, typer.Option("--force", help="Rebuild even if the engine is cached.")] = False,
) -> None:
    """Build Google Research Football's engine. This takes a few minutes, once."""
    from foxfleet.install import grf

    grf.install(force=force)
