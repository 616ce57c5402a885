import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import nla


def test_parquet_round_trip_has_the_released_columns(model, tmp_path):
    acts, path = nla.capture(model, ["The King had three", "He"], [1]), tmp_path / "a.parquet"
    nla.write_parquet(acts, path, layer=1)
    assert pq.read_schema(path).field("activation_vector").type == pa.list_(pa.float32(), 32)
    vectors, rest = nla.read_parquet(path)
    assert torch.equal(vectors, acts.vectors(1))
    assert rest.iloc[-1].to_dict() == {"n_raw_tokens": 1, "activation_layer": 1, "doc_id": "1"}


def test_variable_size_lists_are_read_unless_ragged(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"activation_vector": [[1.0, 2.0], [3.0, 4.0]]}), path)
    assert nla.read_parquet(path)[0].tolist() == [[1, 2], [3, 4]]
    pq.write_table(pa.table({"activation_vector": [[1.0], [2.0, 3.0, 4.0]]}), path)
    with pytest.raises(nla.NLAError, match="differ in width"):
        nla.read_parquet(path)
