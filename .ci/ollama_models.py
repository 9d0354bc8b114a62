"""Fill TEST_OLLAMA_MODELS with the two small models of the live tests, from Hugging Face."""

import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

MODELS = {"smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct"}

folder = Path(os.environ["TEST_OLLAMA_MODELS"])
with socket.create_server(("127.0.0.1", 0)) as listener:
    address = f"127.0.0.1:{listener.getsockname()[1]}"
environment = os.environ | {"OLLAMA_HOST": address, "OLLAMA_MODELS": str(folder), "OLLAMA_NO_CLOUD": "1"}
quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

with subprocess.Popen(["ollama", "serve"], **quiet) as server:
    try:
        for _ in range(100):
            if subprocess.run(["ollama", "list"], **quiet).returncode == 0:
                break
            time.sleep(0.2)
        for name, repository in MODELS.items():
            if subprocess.run(["ollama", "show", name], **quiet).returncode:
                with tempfile.TemporaryDirectory() as weights:
                    snapshot_download(repository, local_dir=weights, allow_patterns=["*.json", "model.safetensors"])
                    (Path(weights) / "Modelfile").write_text(f"FROM {weights}\n")
                    subprocess.run(["ollama", "create", name, "-f", f"{weights}/Modelfile"], check=True, **quiet)
    finally:
        server.terminate()
