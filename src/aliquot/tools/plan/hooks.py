"""`helm template` prints a chart's hooks too, whenever they would run."""

from aliquot.tools.plan.manifests import Manifest

_ANNOTATION = "helm.sh/hook"


def is_run_before_install(manifest: Manifest) -> bool:
    """Helm waits for such a pod or Job to end."""
    return "pre-install" in _hooks(manifest) and manifest.kind_name in ("Pod", "Job")


def why_not_installed(manifest: Manifest) -> str:
    hooks = _hooks(manifest)
    if not hooks or "pre-install" in hooks or "post-install" in hooks:
        return ""
    return f"it is Helm's hook for {', '.join(hooks)[:80]}, which an install does not run"


def _hooks(manifest: Manifest) -> list[str]:
    return manifest.metadata.annotations.get(_ANNOTATION, "").replace(",", " ").split()
