"""A node's result, as if the driver had made it."""

from attrs import evolve

from soma_bench import Result


def moved_to(result: Result, folder: str) -> Result:
    """With the paths of the driver's run folder in place of the node's, in messages too."""
    nodes_folder = str(result.run_dir)

    def move(text: str) -> str:
        return text.replace(nodes_folder, folder)

    def move_if_any(text: str | None) -> str | None:
        return None if text is None else move(text)

    # This moves each value that is a whole path, which leaves those inside messages.
    result = Result.from_row(result.to_row(), folder)
    failure, capture, evaluation = result.failure, result.capture, result.evaluation
    if failure:
        failure = evolve(failure, message=move(failure.message))
    return evolve(
        result,
        failure=failure,
        capture=evolve(
            capture, error=move_if_any(capture.error), warnings=tuple(map(move, capture.warnings))
        ),
        evaluation=evolve(
            evaluation,
            reason=move_if_any(evaluation.reason),
            warnings=tuple(map(move, evaluation.warnings)),
        ),
        warnings=tuple(map(move, result.warnings)),
    )
