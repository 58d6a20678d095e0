"""Write the operators' tables and typed functions, from the declarations in src/aten/**/*.ops.

Usage: generate_operators.py SRC OUTPUT. CMake runs it. docs/adding-an-operator.md has the format.
"""

import ast
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

# Of operators that ATen lacks. Only other operators call them, unless they are declared `public`.
OWN = "fatwood::"
FORMS = ("FW_FUNCTIONAL", "FW_IN_PLACE", "FW_OUT")
FLAGS = {"unread", "updated", "operand", "real", "maybe_empty"}
RESIZINGS = {
    "quietly": "FW_RESIZES_QUIETLY",
    "oddly": "FW_RESIZES_ODDLY",
    "never": "FW_NEVER_RESIZES",
    "contiguously": "FW_RESIZES_CONTIGUOUSLY",
    "copied": "FW_COPIES_RESULT",
}
# The defaults that ATen writes as words.
CONSTANTS = {"Mean": "1", "contiguous_format": "0"}


class Type(NamedTuple):
    kind: str  # Its fw_arg_kind.
    c_type: str  # In a typed function. A list has a count too.
    argument: str  # How that becomes an fw_arg.
    widest: str = "BOOL"  # Its fw_scalar_kind.


INTEGER = Type("SCALAR", "int64_t ", "fw_arg_scalar(fw_int({}))", "INT")
INTEGERS = Type("INTS", "const int64_t *", "fw_arg_ints({0}, {0}_count)")
TENSORS = Type("TENSORS", "const fw_tensor *", "fw_arg_tensors({0}, {0}_count)")
TYPES = {
    "Tensor": Type("TENSOR", "const fw_tensor *", "fw_arg_tensor({})"),
    "Scalar": Type("SCALAR", "fw_scalar ", "fw_arg_scalar({})", "COMPLEX"),
    "float": Type("SCALAR", "double ", "fw_arg_scalar(fw_float({}))", "FLOAT"),
    "bool": Type("SCALAR", "bool ", "fw_arg_scalar(fw_bool({}))", "INT"),
    "str": Type("TEXT", "const char *", "fw_arg_text({})"),
    "ScalarType": Type("DTYPE", "fw_dtype ", "fw_arg_dtype({})"),
    "Generator": Type("GENERATOR", "fw_generator ", "fw_arg_generator({})"),
    "Scalar[]": Type("SCALARS", "const fw_scalar *", "fw_arg_scalars({0}, {0}_count)"),
    **dict.fromkeys(("int", "SymInt", "MemoryFormat", "Layout", "Device"), INTEGER),
    **dict.fromkeys(("int[]", "SymInt[]", "bool[]"), INTEGERS),
    **dict.fromkeys(("Tensor[]", "Tensor?[]"), TENSORS),
}


@dataclass
class Parameter:
    name: str
    spelling: str  # Of its type, as in ATen but for any alias annotation.
    flags: frozenset[str] = frozenset()
    default: str | None = None
    keyword_only: bool = False

    @property
    def type(self) -> Type:
        return TYPES[re.sub(r"\d+|\?$", "", self.spelling)]

    @property
    def optional(self) -> bool:
        return self.spelling.endswith("?")

    @property
    def default_value(self) -> object:
        assert self.default is not None
        value = ast.literal_eval(CONSTANTS.get(self.default, self.default))
        size = re.search(r"\d+", self.spelling)
        return [value] * int(size[0]) if size and isinstance(value, int) else value


@dataclass
class Operator:
    names: list[str | None]  # By form.
    parameters: list[Parameter]
    outputs: list[Parameter]
    driver: str
    line: int
    details: str = "NULL"
    resizing: str = "FW_RESIZES_NATURALLY"
    public: bool = False
    composite: bool = False

    def is_internal(self, name: str) -> bool:
        return name.startswith(OWN) and not self.public

    @property
    def required_count(self) -> int:
        """Return how many arguments a call must give."""
        required = (place for place, each in enumerate(self.parameters, 1) if each.default is None)
        return max(required, default=0)


def bare_name(overload: str) -> str:
    return overload.partition(".")[0]


def split(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    return [part.strip() for part in re.split(r",(?![^[]*\])", text) if part.strip()]


def parse_parameters(text: str) -> Iterator[Parameter]:
    keyword_only = False
    for part in split(text):
        if part == "*":
            keyword_only = True
            continue
        words, _, default = part.partition("=")
        *flags, spelling, name = re.sub(r"\(\w+!?\)", "", words).split()
        if unknown := set(flags) - FLAGS:
            raise ValueError(f"`{name}` has the unknown flag {unknown.pop()}")
        if "!" in words:
            flags.append("updated")
        yield Parameter(name, spelling, frozenset(flags), default or None, keyword_only)


def parse_outputs(text: str) -> Iterator[Parameter]:
    """As in ATen's own out forms, those without a name are `out`, or `out0`, `out1` and so on."""
    parts = split(text.strip("()"))
    for place, part in enumerate(parts):
        spelling, _, name = part.partition(" ")
        if spelling != "Tensor" and (spelling not in ("Tensor[]", "bool") or len(parts) > 1):
            raise ValueError(f"it returns tensors, one list of them or a bool, and not {spelling}")
        yield Parameter(name or (f"out{place}" if len(parts) > 1 else "out"), spelling)


def on_items(op: Operator, inner: str) -> Iterator[Operator]:
    """Split an operator on lists into one that has the lists' driver and one on a single item."""

    def item_of(each: Parameter) -> Parameter:
        if each.spelling != "Tensor[]":
            return each
        return Parameter(each.name, "Tensor?" if "maybe_empty" in each.flags else "Tensor")

    yield replace(op, driver="fw_list_driver", details=f'&(const fw_list_rules){{"{inner}"}}')
    parameters, outputs = list(map(item_of, op.parameters)), list(map(item_of, op.outputs))
    yield replace(op, names=[inner, None, None], parameters=parameters, outputs=outputs)


def parse_row(text: str, section: str, line: int) -> Iterator[Operator]:
    heading = re.fullmatch(r"\[(\w+)(.*?)\] ?(.*)", section)
    row = re.fullmatch(r"([\w:.]+)\((.*)\) -> ([^|{]+?)(?: \| ([^{]+?))?(?: \{(.*)\})?", text)
    if not heading or not row:
        raise ValueError("expected [DRIVER], and then NAME(PARAMETERS) -> OUTPUTS")
    driver, shared_words, template = heading.groups()
    name, parameters, outputs, own_words, details = row.groups()
    op = Operator(
        [name, None, None], [*parse_parameters(parameters)], [*parse_outputs(outputs)], driver, line
    )
    words = f"{shared_words} {own_words or ''}".split()
    op.public, op.composite = "public" in words, "composite" in words
    # The other forms of an internal operator are ATen's, as `copy_` is.
    stem = bare_name(name if op.public else name.removeprefix(OWN))
    if stem.endswith("_"):
        # Its one form is in place, so its first parameter is its output.
        op.names, op.outputs = [None, name, None], op.parameters[:1]
        op.parameters[0].flags -= {"updated"}
    if "only_out" in words:
        op.names = [None, None, name]
    if not op.outputs and not any("updated" in each.flags for each in op.parameters):
        raise ValueError("it has no output")
    if details is not None:
        if "..." not in template:
            raise ValueError("its heading has no place for details")
        op.details = template.replace("...", details)
    for word in words:
        if word[0] in "_.":
            op.names[1 if word[0] == "_" else 2] = stem + word
        elif word not in ("per_item", "public", "composite", "only_out"):
            op.resizing = RESIZINGS[word]
    for parameter in op.parameters:
        describe(parameter)  # Any error in it is then reported with its line.
    yield from on_items(op, OWN + name) if "per_item" in words else [op]


def expand(text: str) -> Iterator[str]:
    """`<a b=c>` in a name stands for two rows, in which `$` is `a` and then `c`."""
    choices = re.match(r"([^(]*)<(.*?)>(.*)", text)
    if not choices:
        yield text
        return
    for choice in choices[2].split():
        name, _, value = choice.partition("=")
        yield choices[1] + name + choices[3].replace("$", value or name)


def read_declarations(file: Path) -> Iterator[Operator]:
    source, section = re.sub("#.*", "", file.read_text()), ""
    for entry in re.finditer(r"^.*\S.*(\n +\S.*)*", source, re.MULTILINE):
        text, line = " ".join(entry[0].split()), source.count("\n", 0, entry.start()) + 1
        try:
            if text.startswith("["):
                section = text
            else:
                yield from (op for row in expand(text) for op in parse_row(row, section, line))
        except KeyError as error:
            sys.exit(f"{file}:{line}: {error} is unknown")
        except (ValueError, SyntaxError) as error:
            sys.exit(f"{file}:{line}: {error}")


def default_argument(parameter: Parameter) -> str:
    """Return the initialiser of an fw_arg."""
    kind = parameter.type.kind
    match kind, parameter.default_value:
        case _, None if parameter.optional:
            return "FW_ARG_NONE"
        case "SCALAR", float(value) if parameter.type.widest != "INT":
            member = f".scalar = {{FW_SCALAR_FLOAT, .real = {value!r}}}"
        case "SCALAR", int(value):
            scalar = "BOOL" if isinstance(value, bool) else "INT"
            member = f".scalar = {{FW_SCALAR_{scalar}, {value:d}}}"
        case "INTS", list(values):
            items = ", ".join(f"{item:d}" for item in values) or "0"
            member = f".ints = {{(const int64_t[]){{{items}}}, {len(values)}}}"
        case "TEXT", str(text):
            member = f".text = {{{json.dumps(text)}, {len(text)}}}"
        case _:
            raise ValueError(f"`{parameter.name}` cannot default to {parameter.default}")
    return f"FW_ARG_{kind}, {{{member}}}"


def describe(parameter: Parameter) -> str:
    """Return the initialiser of an fw_parameter."""
    name, flags = parameter.name, parameter.flags
    widest = "FLOAT" if "real" in flags else parameter.type.widest
    fields = [f'"{name}", FW_ARG_{parameter.type.kind}, FW_SCALAR_{widest}, .id = FW_NAME_{name}']
    truths = {
        "optional": parameter.optional or "maybe_empty" in flags,
        "optional_items": "?[" in parameter.spelling,
        **{flag: flag in flags for flag in ("unread", "updated", "operand")},
    }
    fields += [f".{field} = true" for field, truth in truths.items() if truth]
    if parameter.default is not None:
        fields.append(f".default_value = &(const fw_arg){{{default_argument(parameter)}}}")
    return f"{{{', '.join(fields)}}}"


def table_name(file: Path) -> str:
    return "_".join(("fw_operators_of", *file.with_suffix("").parts[1:]))


def table(file: Path, operators: list[Operator]) -> Iterator[str]:
    yield "#pragma GCC diagnostic push"
    yield '#pragma GCC diagnostic ignored "-Wmissing-field-initializers"'
    yield f"const fw_operator {table_name(file)}[] = {{"
    for op in operators:
        names = ", ".join(f'"{name}"' if name else "NULL" for name in op.names)
        parameters = ", ".join([*map(describe, op.parameters), "{NULL}"])
        outputs = ", ".join(f'"{output.name}"' for output in op.outputs) or "NULL"
        yield f'#line {op.line} "src/{file.as_posix()}"'
        yield (
            f"    {{{{{names}}}, (const fw_parameter[]){{{parameters}}}, "
            f"(const char *const[]){{{outputs}}}, &{op.driver}, {op.details}, {op.resizing}}},"
        )
    yield "};"
    yield "#pragma GCC diagnostic pop"


def schema(op: Operator) -> str:
    """Return the functional form's, for PyTorch to define."""
    parts: list[str] = []
    for place, each in enumerate(op.parameters):
        if each.keyword_only and "*" not in parts:
            parts.append("*")
        written = f"Tensor(a{place}!)" if "updated" in each.flags else "Tensor"
        default = f"={each.default}" if each.default else ""
        parts.append(f"{each.spelling.replace('Tensor', written)} {each.name}{default}")
    outputs = ", ".join(f"{each.spelling} {each.name}" for each in op.outputs)
    return f"{op.names[0]}({', '.join(parts)}) -> ({outputs})"


def signature(op: Operator, name: str, form: str) -> str:
    """Return the schema as a C program sees it, in which no argument is a keyword or symbolic."""
    parts = [
        f"{each.spelling.replace('SymInt', 'int')} {each.name}"
        + (f"={CONSTANTS.get(each.default, each.default)}" if each.default else "")
        for each in op.parameters + (op.outputs if form == "FW_OUT" else [])
    ]
    call = f"{name}({', '.join(parts)})"
    if form != "FW_FUNCTIONAL" or not op.outputs:
        return call
    results = ", ".join(f"{each.spelling} {each.name}" for each in op.outputs)
    # In C, a bool is a tensor of rank 0.
    only = op.outputs[0].spelling.replace("bool", "Tensor")
    return f"{call} -> ({results})" if len(op.outputs) > 1 else f"{call} -> {only}"


def choices(operators: list[Operator]) -> dict[str, list[str]]:
    """Return the overloads that each bare name may stand for, in the order of trying them."""
    names = [name for op in operators for name in op.names[:2] if name and not op.is_internal(name)]
    found: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: "." in name):
        found.setdefault(bare_name(name), []).append(name)
    return found


def overloads(files: dict[Path, list[Operator]]) -> Iterator[str]:
    rows = [
        (name, FORMS[form], op, f"&{table_name(file)}[{place}]")
        for file, operators in files.items()
        for place, op in enumerate(operators)
        for form, name in enumerate(op.names)
        if name
    ]
    rows.sort(key=lambda row: (row[2].is_internal(row[0]), row[2].composite, OWN in row[0]))
    addresses = {row[0]: f"&overloads[{index}]" for index, row in enumerate(rows)}
    lists = choices([op for operators in files.values() for op in operators]).values()
    following = {name: addresses[after] for names in lists for name, after in pairwise(names)}
    yield from (f"extern const fw_operator {table_name(file)}[];" for file in files)
    yield "static const fw_overload overloads[FW_OVERLOAD_COUNT] = {"
    for index, (name, form, op, declaration) in enumerate(rows):
        counts = (index, len(op.parameters), op.required_count, len(op.outputs))
        values = (*counts, op.is_internal(name), op.composite, signature(op, name, form))
        defined = op.public and name == op.names[0]
        fields = (
            *map(json.dumps, (name, bare_name(name))),
            declaration,
            form,
            *map(json.dumps, values),
            json.dumps(schema(op)) if defined else "NULL",
            following.get(name, "NULL"),
        )
        yield f"    {{{', '.join(fields)}}},"
    yield "};"


def constants(operators: list[Operator]) -> Iterator[str]:
    def tensor_count(op: Operator) -> int:
        return sum(each.spelling.startswith("Tensor") for each in op.parameters)

    on_lists = [op for op in operators if op.driver == "fw_list_driver"]
    counts = {
        "MAX_PARAMETERS": max(len(op.parameters) for op in operators),
        "MAX_OUTPUTS": max(len(op.outputs) for op in operators),
        "MAX_ITEM_TENSORS": max(map(tensor_count, on_lists), default=1),
        "OVERLOAD_COUNT": sum(name is not None for op in operators for name in op.names),
    }
    names = sorted({parameter.name for op in operators for parameter in op.parameters})
    yield "#pragma once"
    yield from (f"enum {{ FW_{name} = {count} }};" for name, count in counts.items())
    yield from ("typedef enum {", *(f"    FW_NAME_{name}," for name in names), "} fw_name;")


def default_items(parameter: Parameter) -> list[int]:
    """Return a list's default, which a typed function takes in the place of NULL."""
    value = parameter.default and parameter.default_value
    return value if isinstance(value, list) else []


def c_parameter(parameter: Parameter) -> tuple[str, str]:
    """Return how a typed function declares a parameter, and the fw_arg that it makes of it."""
    name, (_, c_type, argument, _) = parameter.name, parameter.type
    by_address = parameter.optional and not c_type.endswith("*")
    declaration = f"const {c_type}*{name}" if by_address else c_type + name
    if "[" in parameter.spelling:
        declaration += f", size_t {name}_count"
    value = argument.format(f"*{name}" if by_address else name)
    if parameter.optional:
        return declaration, f"{name} ? {value} : fw_arg_none()"
    if items := default_items(parameter):
        default = f"fw_arg_ints({name}_default, {len(items)})"
        return declaration, f"{name} || {name}_count ? {value} : {default}"
    if parameter.spelling == "str" and parameter.default:
        return declaration, argument.format(
            f"{name} ? {name} : {json.dumps(parameter.default_value)}"
        )
    return declaration, value


def c_name(overload: str) -> str:
    return "fw_" + re.sub(r"::|\.", "_", overload if "::" in overload else f"aten::{overload}")


def typed_function(op: Operator, name: str, form: str) -> Iterator[str]:
    inputs = [c_parameter(parameter) for parameter in op.parameters]
    outputs = [c_parameter(output) for output in op.outputs if form == "FW_OUT"]
    declarations = [declaration for declaration, _ in outputs + inputs]
    has_results = form == "FW_FUNCTIONAL" and op.outputs
    if has_results:
        count = len(op.outputs)
        declarations.insert(0, f"fw_tensor results[{count}]" if count > 1 else "fw_tensor *results")
    arguments = [argument for _, argument in inputs + outputs]
    results = "results" if has_results else "NULL"
    yield f"\n// {signature(op, name, form)}"
    yield f"static inline fw_status {c_name(name)}("
    yield f"    {', '.join(declarations)}, const fw_runner *runner) {{"
    for each in op.parameters:
        if items := ", ".join(f"{item:d}" for item in default_items(each)):
            yield f"    static const int64_t {each.name}_default[] = {{{items}}};"
    yield f"    const fw_arg args[] = {{{', '.join(arguments)}}};"
    yield f'    return fw_call("{name}", args, {len(arguments)}, {results}, runner);'
    yield "}"


def typed_functions(operators: list[Operator]) -> Iterator[str]:
    yield "// A typed function for each overload. docs/c-api.md gives their conventions."
    yield '#ifndef FATWOOD_ATEN_H\n#define FATWOOD_ATEN_H\n\n#include "fatwood/call.h"'
    for op in operators:
        for name, form in zip(op.names, FORMS, strict=True):
            if name and not op.is_internal(name):
                yield from typed_function(op, name, form)
    yield "\n// A bare name is its only overload, or else the one on tensors."
    for bare, names in choices(operators).items():
        meant = names[0] if len(names) == 1 else f"{bare}.Tensor"
        if bare not in names and meant in names:
            yield f"#define {c_name(bare)} {c_name(meant)}"
    yield "\n#endif"


def generate(source: Path, folder: Path) -> None:
    files = {
        file.relative_to(source): list(read_declarations(file))
        for file in sorted(source.rglob("*.ops"))
    }
    taken: dict[str, str] = {}
    for file, rows in files.items():
        for name, line in ((name, op.line) for op in rows for name in op.names if name):
            if c_name(name) in taken:
                sys.exit(f"{source / file}:{line}: {name} clashes with {taken[c_name(name)]}")
            taken[c_name(name)] = name
    operators = [op for rows in files.values() for op in rows]
    outputs = {
        folder / "aten/declared.h": constants(operators),
        folder / "aten/overloads.h": overloads(files),
        folder / "fatwood/aten.h": typed_functions(operators),
        **{folder / f"{file}.h": table(file, rows) for file, rows in files.items()},
    }
    for stale in set(folder.rglob("*.ops.h")) - set(outputs):
        stale.unlink()
    for path, lines in outputs.items():
        text = "\n".join(("// Generated from the operators' declarations.", *lines, ""))
        # An untouched file causes no compilation.
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


if __name__ == "__main__":
    generate(Path(sys.argv[1]), Path(sys.argv[2]))
