# @package _global_
tokens: 200
cells: 60
