"""The operators' declarations against PyTorch's schemas, and the script that reads them."""

import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import fatwood
import pytest
import torch

ROOT = Path(__file__).parents[2]
script = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "generate_operators.py")))
OVERLOADS = {
    name: (op, form)
    for file in sorted((ROOT / "src").rglob("*.ops"))
    for op in script.read_declarations(file)
    for name, form in zip(op.names, script.FORMS, strict=True)
    if name and not name.startswith(script.OWN)
}
# ATen says that these are written, but no kernel of its own writes them.
ONLY_READ = {("_fused_adagrad_", "state_steps")}


def schema_of(name):
    packet, _, overload = name.partition(".")
    try:
        return getattr(getattr(torch.ops.aten, packet), overload or "default")._schema
    except AttributeError:
        if torch.__version__ < "2.16":
            pytest.skip("this PyTorch is older than the overload")
        raise


def spellings(schema):
    """Only the printed schema has the types as they were written."""
    parts = script.split(re.sub(r"\(\w+!?\)", "", str(schema)).partition("(")[2].split(") ->")[0])
    return [part.split()[0] for part in parts if part != "*"]


def is_written(argument):
    return bool(argument.alias_info and argument.alias_info.is_write)


def test_the_library_has_just_the_declared_overloads():
    with_kernels = [f"aten::{name}" for name, (op, _) in OVERLOADS.items() if not op.composite]
    assert sorted(fatwood.operators()) == sorted(with_kernels)
    assert "aten::copy_" in fatwood.operators(), "an internal operator's other forms are ATen's"


@pytest.mark.parametrize("name", OVERLOADS)
def test_a_declaration_is_atens_signature(name):
    op, form = OVERLOADS[name]
    schema = schema_of(name)
    declared = op.parameters + (op.outputs if form == "FW_OUT" else [])
    assert [each.name for each in declared] == [each.name for each in schema.arguments]
    for place, (ours, theirs, spelling) in enumerate(
        zip(declared, schema.arguments, spellings(schema), strict=True)
    ):
        # Releases differ in which ints may be symbolic, and to a kernel none is.
        assert ours.spelling.replace("SymInt", "int") == spelling.replace("SymInt", "int")
        assert (ours.default is not None) == theirs.has_default_value(), ours.name
        if ours.default is not None:
            assert repr(ours.default_value) == repr(theirs.default_value), ours.name
        is_out = place >= len(op.parameters)
        assert (is_out, ours.keyword_only or is_out) == (theirs.is_out, theirs.kwarg_only)
        if is_out or (form, place) == ("FW_IN_PLACE", 0):
            assert is_written(theirs)
        elif is_written(theirs) and (name, ours.name) not in ONLY_READ:
            assert "updated" in ours.flags, ours.name
    if form == "FW_FUNCTIONAL":
        returns = [str(each.type).replace("List[Tensor]", "Tensor[]") for each in schema.returns]
        assert [each.spelling for each in op.outputs] == returns


def generate(folder, text):
    (folder / "src/aten").mkdir(parents=True, exist_ok=True)
    (folder / "src/aten/trial.ops").write_text(text)
    script.generate(folder / "src", folder / "made")
    return folder / "made"


# It has what the core would: the generated table, and an fw_call that prints its arguments' kinds.
PROGRAM = r"""
#include <stdio.h>
#include "aten/operator.h"
#include "fatwood/aten.h"
static const struct fw_driver { int unused; } driver;
#include "aten/trial.ops.h"
#include "aten/overloads.h"

fw_status fw_call(const char *name, const fw_arg *args, size_t count, fw_tensor *results,
                  const fw_runner *runner) {
    printf("%s %d", name, results && !runner);
    for (size_t i = 0; i < count; i++)
        printf(" %d", args[i].kind);
    return puts("") < 0;
}

int main(void) {
    fw_tensor x = {0};
    printf("%d %d %d\n", FW_MAX_PARAMETERS, FW_MAX_OUTPUTS, FW_OVERLOAD_COUNT);
    printf("%s %s\n", overloads[1].name, overloads[1].op->outputs[6]);
    printf("%g\n", overloads[3].op->parameters[1].default_value->as.scalar.real);
    fw_aten_bernoulli_p(&x, &x, 0.5, &(fw_generator){NULL, NULL}, NULL);
    fw_aten_bernoulli__float(&x, 0.5, NULL, NULL);
    fw_aten_bernoulli_float_out(&x, &x, 0.5, NULL, NULL);
}
"""


def test_the_script_takes_an_lstms_backward_and_generators(tmp_path):
    lstm = str(schema_of("mkldnn_rnn_layer_backward")).removeprefix("aten::")
    made = generate(
        tmp_path,
        f"[driver]\n{lstm} | .out\n"
        "bernoulli.p(Tensor self, float p=0.5, *, Generator? generator=None) -> Tensor\n"
        "    | _.float .float_out # A row may go on.\n",
    )
    (tmp_path / "main.c").write_text(PROGRAM)
    includes = [f"-I{folder}" for folder in (made, ROOT / "include", ROOT / "src")]
    command = ["cc", "-std=c11", "-Wall", "-Wextra", "-Werror", *includes, "main.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", text=True).splitlines() == [
        "23 7 5",
        "mkldnn_rnn_layer_backward.out out6",
        "0.5",
        "bernoulli.p 1 1 2 8",
        "bernoulli_.float 0 1 2 0",
        "bernoulli.float_out 0 1 2 0 1",
    ]


def test_the_script_rewrites_only_what_changes(tmp_path):
    def stamps(details):
        made = generate(tmp_path, f"[driver] &...\nneg(Tensor self) -> Tensor {{{details}}}\n")
        return {file.name: file.stat().st_mtime_ns for file in made.rglob("*.h")}

    before, after = stamps("one"), stamps("other")
    del before["trial.ops.h"], after["trial.ops.h"]
    assert before == after
    assert "&other" in (tmp_path / "made/aten/trial.ops.h").read_text()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("neg(Tensor self)", "expected"),
        ("neg(Matrix self) -> Tensor", "'Matrix' is unknown"),
        ("neg(unseen Tensor self) -> Tensor", "unknown flag unseen"),
        ("neg(Tensor self) -> Tensor | loudly", "'loudly' is unknown"),
        ("neg(Tensor self) -> Tensor {1}", "no place for details"),
        ("neg(Tensor self) -> ()", "no output"),
        ("neg(Tensor self) -> int", "not int"),
        ("neg(Tensor self, int dim=None) -> Tensor", "cannot default to None"),
        ("neg(Tensor self, int dim=0.5) -> Tensor", "cannot default to 0.5"),
        ("<neg neg>(Tensor self) -> Tensor", "neg clashes with neg"),
        ("neg<.a _a>(Tensor self) -> Tensor", "neg_a clashes with neg.a"),
    ],
)
def test_the_script_names_the_line_of_a_mistake(tmp_path, row, message):
    with pytest.raises(SystemExit, match=f"trial.ops:4: .*{message}"):
        generate(tmp_path, f"# A comment.\n[driver]\n\n{row}\n")
