"""Downloads a model's config from the Hugging Face Hub, and nothing else."""

from pathlib import Path

from graphkit.errors import ModelError
from graphkit.formats.model_names import CONFIG_FILE, HUB_PREFIX, Name
from graphkit.formats.torch.failure import in_brief

_OFFLINE = f"Check the network and HF_HUB_OFFLINE, or name a {CONFIG_FILE} on this machine"


def download_config(name: Name) -> Path:
    """The file in the Hub's cache, which also serves when there is no network."""
    import huggingface_hub
    from huggingface_hub import errors

    repository, shown = name.source, HUB_PREFIX + name.source
    try:
        return Path(huggingface_hub.hf_hub_download(repository, CONFIG_FILE, revision=name.member or None))
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{shown} is gated",
            hint=f"Ask for access at https://huggingface.co/{repository}, then run `hf auth login` or set HF_TOKEN",
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise ModelError(
            f"{shown} was not found on the Hugging Face Hub",
            hint="Check the name. For a private model, run `hf auth login` or set HF_TOKEN",
        ) from error
    except errors.RevisionNotFoundError as error:
        raise ModelError(f"{shown} has no revision {name.member!r}") from error
    except errors.LocalEntryNotFoundError as error:
        if isinstance(error.__cause__, errors.HfHubHTTPError):
            raise _refusal(shown, error.__cause__) from error
        raise ModelError(f"cannot reach the Hugging Face Hub for {shown}", hint=_OFFLINE) from error
    except errors.EntryNotFoundError as error:
        raise ModelError(f"{shown} has no {CONFIG_FILE}, so it is no transformers model") from error
    except errors.HfHubHTTPError as error:
        raise _refusal(shown, error) from error
    except Exception as error:  # the Hub's HTTP library has errors of its own
        raise ModelError(f"cannot download the config of {shown}: {in_brief(error)}", hint=_OFFLINE) from error


def _refusal(shown: str, error: Exception) -> ModelError:
    status = getattr(getattr(error, "response", None), "status_code", "an error")
    hint = "It may be missing, gated or private: check the name, and run `hf auth login` or set HF_TOKEN"
    return ModelError(
        f"the Hugging Face Hub answers {status} for {shown}", hint=hint if status in (401, 403, 404) else "Try again"
    )
