"""Console output of the `textsr` logger."""

import logging
import logging.handlers

import pytest

from textsr.utils.logging import log_to_console

MESSAGE = "[bold] 100% of the pages"
module_logger = logging.getLogger("textsr.example")


@pytest.fixture
def package_logger(monkeypatch):
    logger = logging.getLogger("textsr")
    monkeypatch.setattr(logger, "handlers", [])
    yield logger
    logger.setLevel(logging.NOTSET)


def test_nested_blocks_print_a_message_once_and_verbatim(package_logger, capsys):
    with log_to_console(), log_to_console():
        module_logger.info(MESSAGE)
    assert capsys.readouterr().err == f"{MESSAGE}\n"


def test_level_of_the_caller_silences_messages(package_logger, capsys):
    package_logger.setLevel(logging.ERROR)
    with log_to_console():
        module_logger.warning(MESSAGE)
    assert capsys.readouterr().err == ""


def test_handler_of_the_caller_replaces_the_console(package_logger, capsys):
    handler = logging.handlers.BufferingHandler(capacity=10)
    package_logger.addHandler(handler)
    with log_to_console():
        module_logger.info(MESSAGE)
    assert [record.getMessage() for record in handler.buffer] == [MESSAGE]
    assert capsys.readouterr().err == ""


def test_logger_is_restored_after_the_block(package_logger):
    with log_to_console():
        pass
    assert (package_logger.level, package_logger.handlers, package_logger.propagate) == (logging.NOTSET, [], True)
