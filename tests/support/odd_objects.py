"""Objects that the API server stores, and that trip a careless reader."""

import json


def with_deep_managed_fields(manifest, depth=5000):
    """As text, since Python's own JSON cannot nest that far."""
    entry = {"manager": "odd", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    metadata = manifest["metadata"] | {"managedFields": [entry | {"fieldsV1": "DEEP"}]}
    deep = '{"f:a":' * depth + "{}" + "}" * depth
    return json.dumps(manifest | {"metadata": metadata}).replace('"DEEP"', deep)
