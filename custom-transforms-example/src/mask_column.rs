//! Hides one column's values from clients.

use shotover::{DataType, Error, Kind, Next, Request, Response, Setup, Transform, Value};

#[derive(serde::Deserialize)]
pub struct MaskColumn {
    keyspace: String,
    table: String,
    column: String,
}

impl Transform for MaskColumn {
    type Config = Self;

    fn new(config: Self, _: &mut Setup) -> Result<Self, Error> {
        Ok(config)
    }

    /// Writes too: a conditional one that fails answers with the row as it is.
    fn wants(&self, request: &Request) -> bool {
        request.targets().any(|it| it.may_touch_keyspace(&self.keyspace) && it.may_touch_table(&self.table))
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        if request.kind() == Kind::Batch && request.targets().any(|it| it.kind == Kind::Select) {
            return Ok(Response::unauthorized("a transaction cannot read a table with a masked column"));
        }
        let mut response = next.run(request.clone()).await?;
        if let Some(mut page) = response.rows()? {
            for position in page.columns_showing(&request, &self.column) {
                let mask = match page.columns()[position].data_type() {
                    DataType::Text | DataType::Ascii => Value::from("****"),
                    _ => Value::Null,
                };
                page.rows.iter_mut().for_each(|row| row[position] = mask.clone());
            }
            response.set_rows(&page)?;
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use shotover::Rows;
    use shotover::testing::{Client, Kit};

    #[tokio::test]
    async fn masks_the_column_of_its_table_alone() -> Result<(), Error> {
        let kit = Kit::new::<MaskColumn>("{keyspace: shop, table: customers, column: card}")?;
        let mut page = Rows::new("shop", "customers", &[("id", DataType::Int), ("card", DataType::Text)]);
        page.rows.push(vec![7.into(), "4111".into()]);
        let answer = Response::from_rows(&page)?;
        kit.answer_with(move |_| answer.clone());

        let client = Client::default().in_keyspace("shop");
        for (table, shown) in [("customers", "****"), ("gifts", "4111")] {
            let response = kit.send(client.execute(&format!("SELECT id, card FROM {table}"), [])).await;
            assert_eq!(response.rows()?.unwrap().rows, [[7.into(), shown.into()]]);
        }
        let hidden =
            "BEGIN TRANSACTION LET a = (SELECT * FROM gifts); LET b = (SELECT * FROM customers); SELECT b.card;";
        assert!(kit.send(client.query(hidden)).await.error().is_some());
        Ok(())
    }
}
