# @package _global_
size: smoke
