"""Writes files as Ollama does."""

import hashlib
import json

import gguf


def rewrite(sources, target, architecture, keys=(), tensors=(), drop=(), add=()):
    """Joins GGUF files. `keys` and `tensors` rename parts of names, `drop` names keys, and `add` sets them."""

    def renamed(name, renamings):
        return next((name.replace(old, new) for old, new in dict(renamings).items() if old in name), name)

    writer = gguf.GGUFWriter(target, architecture)
    for reader in map(gguf.GGUFReader, sources):
        for key, field in reader.fields.items():
            if not key.startswith(("GGUF.", "general.", *drop, *dict(add))):
                writer.add_key_value(renamed(key, keys), field.contents(), *field.types)
        for tensor in reader.tensors:
            writer.add_tensor(renamed(tensor.name, tensors), tensor.data)
    for key, value in dict(add).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def put(store, path, **layers):
    """Adds the manifest at host/namespace/name/tag. A layer, or `config`, is a file, a text, or a value for JSON."""
    entries = {}
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, value in layers.items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        content = value.read_bytes() if hasattr(value, "read_bytes") else text.encode()
        digest = hashlib.sha256(content).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(content)
        media_type = f"application/vnd.ollama.image.{kind}"
        entries[kind] = dict(mediaType=media_type, digest=f"sha256:{digest}", size=len(content))
    manifest = store / "manifests" / path
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps(dict(schemaVersion=2, config=entries.pop("config", {}), layers=[*entries.values()])))
    return manifest
