"""langchain-e2b, under LangChain's standard tests of a sandbox."""

import e2b
import pytest
from langchain_e2b import E2BSandbox
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests as Standard


class TestStandard(Standard):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with e2b.Sandbox.create(timeout=3600) as made:
            yield E2BSandbox(sandbox=made)
