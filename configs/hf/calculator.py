import ast
import operator
import re

OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def calculate(expression: str) -> float:
    """Does arithmetic.

    Args:
        expression: Numbers with + - * / and brackets.
    """
    return _value(ast.parse(expression, mode="eval").body)


def _value(node: ast.expr) -> float:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        return OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    raise ValueError("only numbers with + - * / and brackets can be calculated")


def score(response: str, answer: str) -> float:
    """Gives 1 if the last number in the last reply is the answer."""
    return float(re.findall(r"\d+", response.replace(",", ""))[-1:] == [answer])
