"""Finding the common secrets, such as the password `swordfish`, that user code writes into a descriptor.

Their text does not distinguish them from users' metadata, but their origin does: the step had access to the secret,
and the string that contains it is in neither its input nor its parameters.
"""

from collections.abc import Mapping
from typing import Any

from streamdag.model.descriptor import Descriptor
from streamdag.redaction import iterate_strings, redact, register_derived_texts, registry


class DescriptorSecretTracker:
    def __init__(self, input_package: Descriptor, parameters: Mapping[str, Any]) -> None:
        """The step may modify `input_package` afterwards."""
        self._input_texts = set(iterate_strings([input_package, parameters]))
        headers = [resource.get("http_headers") for resource in input_package.get("resources", ())]
        self._header_texts = list(iterate_strings(headers))

    def register_output(self, output_package: Descriptor) -> None:
        if not any(secret.is_common for secret in registry.list_secrets()):
            return
        public_texts = redact(list(self._input_texts), is_metadata=True)
        secret_inputs = self._input_texts.difference(public_texts)
        source_text = "\n".join([*registry.read_values, *secret_inputs, *self._header_texts])
        register_derived_texts(set(iterate_strings(output_package)) - self._input_texts, source_text)
