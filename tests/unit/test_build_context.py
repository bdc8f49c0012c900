import pytest
from quadrat.sandboxes import Folder, Spec
from quadrat.sandboxes.folder import build_context
from quadrat.sandboxes.image_config import dockerfile


@pytest.mark.parametrize("name", ["Dockerfile", "./Dockerfile"])
def test_an_ignored_dockerfile_is_kept_and_read_from_its_snapshot(project, name):
    path = project.write("context/Dockerfile", "FROM first")
    project.write("context/.dockerignore", "Dockerfile\nnotes")
    project.write("context/notes", "")
    context = build_context(Folder.scan(path.parent), name)
    assert context.names == (".dockerignore", "Dockerfile")
    context.snapshot()
    path.write_text("FROM edited")
    assert dockerfile(Spec(context=context, build={"dockerfile": name})) == "FROM first"


def test_a_dockerfile_is_found_through_a_linked_folder(project):
    root = project.write("context/real/Dockerfile", "FROM linked").parents[1]
    (root / "link").symlink_to("real")
    (context := Folder.scan(root)).snapshot()
    assert dockerfile(Spec(context=context, build={"dockerfile": "link/Dockerfile"})) == "FROM linked"
