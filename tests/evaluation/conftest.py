from tests.trainer.conftest import in_the_workshop, on_the_hub, tiny_folder, workshop  # noqa: F401
