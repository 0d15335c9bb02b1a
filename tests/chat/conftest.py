import pytest
from template_oracle import Renderer


@pytest.fixture(scope="session")
def renderer_program(build_dir):
    return build_dir / "tests" / "render_template"


@pytest.fixture(scope="session")
def render(renderer_program):
    with Renderer([renderer_program]) as renderer:
        yield renderer
