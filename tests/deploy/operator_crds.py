"""The fields of the Prometheus Operator's two kinds that the chart may use, so that a misspelt one fails."""

TEXT = {"type": "string"}
TEXTS = {"type": "object", "additionalProperties": TEXT}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _list(items):
    return {"type": "array", "items": items}


def _crd(kind, spec):
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": _object(spec=spec)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


_RELABELING = _object(action=TEXT, sourceLabels=_list(TEXT), targetLabel=TEXT)
_ENDPOINT = _object(port=TEXT, interval=TEXT, honorLabels={"type": "boolean"}, relabelings=_list(_RELABELING))
_RULE = _object(
    alert=TEXT, record=TEXT, expr=TEXT, labels=TEXTS, annotations=TEXTS, keep_firing_for=TEXT, **{"for": TEXT}
)
CRDS = (
    _crd("ServiceMonitor", _object(selector=_object(matchLabels=TEXTS), endpoints=_list(_ENDPOINT))),
    _crd("PrometheusRule", _object(groups=_list(_object(name=TEXT, interval=TEXT, rules=_list(_RULE))))),
)
