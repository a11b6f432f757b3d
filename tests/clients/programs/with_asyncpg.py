import asyncio
import uuid
from datetime import datetime, timezone
from decimal import Decimal

import asyncpg


async def look_up(connection, customer):
    since = datetime(2026, 1, 2, customer, tzinfo=timezone.utc)
    for sql, *parameters in [
        ("SELECT * FROM orders WHERE customer_id = $1 AND created_at > $2 ORDER BY id", customer, since),
        ("SELECT id FROM orders WHERE customer_id = ANY($1) ORDER BY id LIMIT $2", [customer, 40], 5),
        ("SELECT id FROM orders WHERE reference = ANY($1) ORDER BY id", [uuid.UUID(int=customer)]),
        ("SELECT id FROM orders WHERE customer_id = $1 AND total >= $2 ORDER BY id", customer, Decimal("99.95")),
        ("SELECT id FROM orders WHERE customer_id = $1 AND mood = ANY($2) ORDER BY id", customer, ["calm"]),
        ("SELECT * FROM bookings WHERE id = $1", 1),
    ]:
        statement = await connection.prepare(sql)
        print([type.name for type in statement.get_parameters()], await statement.fetch(*parameters))
        print(await connection.fetchrow(sql, *parameters))
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        sql = "SELECT id FROM orders WHERE customer_id = $1 ORDER BY created_at"
        print([row["id"] async for row in connection.cursor(sql, customer, prefetch=7)])
        cursor = await connection.cursor(sql, customer)
        print(await cursor.forward(3), await cursor.fetch(2))
    try:
        await connection.fetch("SELECT absent FROM orders WHERE id = 1")
    except asyncpg.UndefinedColumnError as error:
        print(error.sqlstate)


async def main():
    async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
        for customer in range(1, 8):
            async with pool.acquire() as connection:
                await look_up(connection, customer)


asyncio.run(main())
