"""Building deploy/Dockerfile with buildah, on a machine that has neither a Docker engine nor an image registry."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from deploy.cluster.tools import CONTROL_PLANE, DEPLOY, NODE, TOOLS, run_command
from support.paths import REPOSITORY

CACHE = TOOLS / "images"
BASE, PAUSE, PROMETHEUS = "localhost/base:local", "localhost/pause:local", "localhost/prometheus:local"
TARGETS = ("replay", "controller", "learner", "actor")


def build_buildah_command(*arguments):
    storage = [f"--root={CACHE}/storage", f"--runroot={CACHE}/run", "--storage-driver=overlay"]
    return [str(argument) for argument in (NODE / "buildah", *storage, *arguments)]


def build_images(targets=TARGETS):
    """Build `targets` and the substitute images. Return their image IDs by name."""
    _configure_buildah()
    if not (CACHE / "base.done").exists():
        _build_base_image()
    # Substitutes for two images that a cluster would pull, built from locally installed programs.
    programs = CACHE / "programs"
    programs.mkdir(exist_ok=True)
    for program in (shutil.which("catatonit"), shutil.which("busybox"), CONTROL_PLANE / "prometheus"):
        shutil.copy(program, programs)
    substitutes = Path(__file__).with_name("substitutes.Dockerfile")
    images = {
        name: _build_image(substitutes, target, name, programs)
        for target, name in (("pause", PAUSE), ("prometheus", PROMETHEUS))
    }
    for target in targets:
        name = f"docker.io/library/foxfleet-{target}:local"
        images[name] = _build_image(DEPLOY / "Dockerfile", target, name, REPOSITORY)
    return images


def export_image(name, archive):
    run_command(
        *build_buildah_command(
            "push", f"--signature-policy={CACHE}/policy.json", name, f"docker-archive:{archive}:{name}"
        )
    )


def _configure_buildah():
    CACHE.mkdir(parents=True, exist_ok=True)
    (CACHE / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (CACHE / "containers.conf").write_text(
        f'[engine]\nhelper_binaries_dir = ["/usr/lib/podman"]\n[network]\nnetwork_config_dir = "{CACHE}/networks"\n'
    )
    os.environ["CONTAINERS_CONF"] = str(CACHE / "containers.conf")


def _build_base_image():
    print("Building the base image", flush=True)
    root = CACHE / "debian"
    shutil.rmtree(root, ignore_errors=True)
    run_command("unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", root)
    shutil.rmtree(root / "var/cache/apt/archives")
    # Replaces the interpreter of the official Python image.
    python = f"python={(REPOSITORY / '.python-version').read_text().strip()}"
    run_command(
        "micromamba",
        "create",
        "-qy",
        "-p",
        CACHE / "python",
        "--relocate-prefix=/usr/local",
        "-c",
        "conda-forge",
        python,
    )
    run_command("cp", "-a", "--remove-destination", f"{CACHE}/python/.", root / "usr/local")
    shutil.rmtree(CACHE / "python")
    container = run_command(
        *build_buildah_command("from", f"--signature-policy={CACHE}/policy.json", "scratch")
    ).strip()
    run_command(*build_buildah_command("add", container, root, "/"))
    run_command(*build_buildah_command("commit", "--rm", f"--signature-policy={CACHE}/policy.json", container, BASE))
    shutil.rmtree(root)
    (CACHE / "base.done").touch()


def _build_image(dockerfile, target, name, context):
    print(f"Building {name}", flush=True)
    options = ["--layers", "--isolation=chroot", "--pull=never"]
    for limit in ("nofile", "nproc"):  # by default, buildah requests more than a container's hard limit
        soft, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{limit.upper()}"))
        options.append(f"--ulimit={limit}={soft}:{hard}")
    options += [f"--signature-policy={CACHE}/policy.json", f"--build-arg=BASE={BASE}", f"--iidfile={CACHE}/id"]
    with (CACHE / f"{target}.log").open("w") as log:
        command = build_buildah_command(
            "build", *options, *_build_pip_options(), "-f", dockerfile, "--target", target, "-t", name, context
        )
        assert subprocess.call(command, stdout=log, stderr=log) == 0, f"the build failed; see {log.name}"
    return (CACHE / "id").read_text()


def _build_pip_options():
    """Return buildah options that pass the host's PIP_CERT and PIP_FIND_LINKS to pip in the build."""
    options, lines = [f"--volume={CACHE}/pip.conf:/etc/pip.conf:ro"], ["[global]"]
    for setting, variable in (("cert", "PIP_CERT"), ("find-links", "PIP_FIND_LINKS")):
        if (path := os.environ.get(variable)) and Path(path).exists():
            options.append(f"--volume={path}:/run/pip/{setting}:ro")
            lines.append(f"{setting} = /run/pip/{setting}")
            if any(Path(path).glob("torch-*+cpu-*.whl")):
                options.append("--build-arg=TORCH_CPU_INDEX=")
    (CACHE / "pip.conf").write_text("\n".join(lines) + "\n")
    return options


if __name__ == "__main__":
    build_images(sys.argv[1:] or TARGETS)
