"""Blizzard's protocol stubs, rewritten so that a current protobuf loads them.

They come from a protoc too old for protobuf 4 and later, but each embeds its complete descriptor.
"""

import ast
from pathlib import Path

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import write_atomically

STUB_TEMPLATE = """\
# Rewritten by `foxfleet install smac` from the descriptor in the original file.
from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder
{imports}
DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile({descriptor!r})
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""


def find_outdated_stubs(package: Path) -> list[Path]:
    return [stub for stub in sorted(package.glob("*_pb2.py")) if b"AddSerializedFile" not in stub.read_bytes()]


def rewrite_stubs(package: Path) -> None:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    for stub in find_outdated_stubs(package):
        descriptor = _extract_descriptor(stub)
        dependencies = FileDescriptorProto.FromString(descriptor).dependency
        imports = "".join(f"import {name.removesuffix('.proto').replace('/', '.')}_pb2\n" for name in dependencies)
        with write_atomically(stub) as file:
            file.write(STUB_TEMPLATE.format(imports=imports, descriptor=descriptor).encode())


def _extract_descriptor(stub: Path) -> bytes:
    for node in ast.walk(ast.parse(stub.read_bytes())):
        match node:
            case ast.keyword(arg="serialized_pb", value=ast.Constant(value=bytes(descriptor))):
                return descriptor
            case ast.keyword(arg="serialized_pb", value=ast.Call(args=[ast.Constant(value=str(text))])):
                return text.encode("latin1")
    raise FoxfleetError(f"{stub} embeds no descriptor; reinstall s2clientprotocol")
